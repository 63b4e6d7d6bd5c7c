"""What the tests of device capture share."""

import json
from pathlib import Path

from support import BUILD, hotlap

PROGRAMS = BUILD / "tests/devices"

# PoCL alone, whatever else the machine has.
POCL = {"OCL_ICD_VENDORS": "pocl.icd"}


def kernel_counts(report):
    return {kernel["name"]: kernel["count"] for kernel in report["kernels"]}


def transfers(report):
    return {row["name"]: (row["count"], row["bytes"]) for row in report["transfers"]}


def union_ns(intervals):
    total = reach = 0
    for start, end in sorted(intervals):
        total += max(end - max(start, reach), 0)
        reach = max(reach, end)
    return total


def exported(*arguments):
    """The events of a Chrome export, which is left in export.json."""
    hotlap("export", "-o", "export.json", *arguments)
    return json.loads(Path("export.json").read_text())["traceEvents"]


def arrows(events):
    """Pairs of a launch and an activity. Each arrow must have both ends, and point forward."""
    spans = {(e["tid"], e["ts"]): e for e in events if "correlation" in e.get("args", {})}
    starts, ends = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    assert starts.keys() == ends.keys()
    assert sum(e["ph"] in "sf" for e in events) == 2 * len(starts)
    assert all(starts[arrow]["ts"] <= ends[arrow]["ts"] for arrow in starts)
    return [
        tuple(spans[side[arrow]["tid"], side[arrow]["ts"]] for side in (starts, ends))
        for arrow in starts
    ]


# The start of a program. Its copy of the library loads first, and so is the process's recorder.
PROBE = f"""
import ctypes
probe = ctypes.CDLL("{PROGRAMS}/probe/libhotlap.so.1")
probe.probe_read.restype = ctypes.c_char_p
def read(waits=True):
    figures = (ctypes.c_uint64 * 2)()
    failure = probe.probe_read(waits, figures)
    return failure.decode() if failure else tuple(figures)
"""
