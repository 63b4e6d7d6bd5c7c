"""hotlap shows where a machine-learning job's time and memory go.

with hotlap.profile():
    train()
"""

import _hotlap_hooks

from hotlap._profile import profile
from hotlap._record import __version__, counter, step, zone
from hotlap._results import KeyAverage, KeyAverages, Report, load

__all__ = [
    "KeyAverage",
    "KeyAverages",
    "Report",
    "__version__",
    "counter",
    "load",
    "profile",
    "step",
    "zone",
]

# For a Python that `hotlap run` could not reach through its environment.
_hotlap_hooks.join_run()
