"""The worst case for a profiler: operators that do almost nothing.

As a program, it runs the given number of steps and prints its resident memory in bytes.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import torch


def make_step() -> Callable[[], None]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    pairs = [(torch.nn.Linear(32, 32), torch.nn.ReLU()) for _ in range(8)]
    model = torch.nn.Sequential(*(layer for pair in pairs for layer in pair))
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.randn(8, 32)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def resident_bytes() -> int:
    """Without other libraries' pages, which vary by tens of MiB with the page cache."""
    kib, field = 0, ""
    for line in Path("/proc/self/smaps").read_text().splitlines():
        name, value, *_ = line.split()
        if not name.endswith(":"):
            is_hotlaps = re.search(r"/libhotlap[^/]*$|\.(process|timeline)$", line)
            field = "Rss:" if is_hotlaps else "Anonymous:"
        elif name == field:
            kib += int(value)
    return kib * 1024


if __name__ == "__main__":
    one_step = make_step()
    for _ in range(int(sys.argv[1])):
        one_step()
    print(resident_bytes())
