"""hotlap shows where a machine-learning job's time and memory go.

with hotlap.profile():
    train()

PYTEST_DONT_REWRITE, or pytest warns when the package was imported before it.
"""

import importlib
from typing import TYPE_CHECKING

import _hotlap_hooks

from hotlap._profile import profile
from hotlap._record import __version__, counter, step, zone
from hotlap._results import KeyAverage, KeyAverages, Report, load

if TYPE_CHECKING:
    from hotlap._bench import BenchResult, BenchWarning, Comparison, bench, compare
    from hotlap._benchmark import Benchmark
    from hotlap._telemetry_activity import get_sm_metrics, setup_dcgm, teardown_dcgm
    from hotlap._telemetry_block import GPUProfiler
    from hotlap._telemetry_calls import profile_call, profile_vram
    from hotlap._telemetry_result import TelemetryResult
    from hotlap._timers import (
        CudaEventTimer,
        DeviceTimer,
        FusionProfileTimer,
        OperatorTimer,
        Timer,
        WallTimer,
    )
    from hotlap._timers_torch import TorchProfileTimer
    from hotlap._timing import measured_iter, measured_lambda, measured_next

__all__ = [
    "BenchResult",
    "BenchWarning",
    "Benchmark",
    "Comparison",
    "CudaEventTimer",
    "DeviceTimer",
    "FusionProfileTimer",
    "GPUProfiler",
    "KeyAverage",
    "KeyAverages",
    "OperatorTimer",
    "Report",
    "TelemetryResult",
    "Timer",
    "TorchProfileTimer",
    "WallTimer",
    "__version__",
    "bench",
    "compare",
    "counter",
    "get_sm_metrics",
    "load",
    "measured_iter",
    "measured_lambda",
    "measured_next",
    "profile",
    "profile_call",
    "profile_vram",
    "setup_dcgm",
    "step",
    "teardown_dcgm",
    "zone",
]

# Imported on first use, which keeps pydantic and logging out of `import hotlap`.
_LAZY_NAMES = {
    "BenchResult": "_bench",
    "BenchWarning": "_bench",
    "Benchmark": "_benchmark",
    "Comparison": "_bench",
    "CudaEventTimer": "_timers",
    "DeviceTimer": "_timers",
    "FusionProfileTimer": "_timers",
    "GPUProfiler": "_telemetry_block",
    "OperatorTimer": "_timers",
    "TelemetryResult": "_telemetry_result",
    "Timer": "_timers",
    "TorchProfileTimer": "_timers_torch",
    "WallTimer": "_timers",
    "bench": "_bench",
    "compare": "_bench",
    "get_sm_metrics": "_telemetry_activity",
    "measured_iter": "_timing",
    "measured_lambda": "_timing",
    "measured_next": "_timing",
    "profile_call": "_telemetry_calls",
    "profile_vram": "_telemetry_calls",
    "setup_dcgm": "_telemetry_activity",
    "teardown_dcgm": "_telemetry_activity",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'hotlap' has no attribute {name!r}")
        module = importlib.import_module(f"hotlap.{_LAZY_NAMES[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_NAMES})


# For a Python that `hotlap run` could not reach through its environment.
_hotlap_hooks.join_run()
