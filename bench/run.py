"""Runs bench_NAME.py for each NAME given, or all of them, and exits with 1 if a target is missed.

Each has a `measure()` that yields Figures. It gets a process and an empty directory of its own.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def run_one(name: str) -> bool:
    module = importlib.import_module(f"bench_{name}")
    all_met = True
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or torch.profiler logs each start and stop
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for figure in module.measure():
            print(figure, flush=True)
            all_met &= figure.is_met
    return all_met


def main() -> int:
    here = Path(__file__).resolve()
    known = sorted(path.stem.removeprefix("bench_") for path in here.parent.glob("bench_*.py"))
    names = sys.argv[1:] or known
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are {', '.join(known)}")
    if len(names) == 1:
        return 0 if run_one(names[0]) else 1
    return max(subprocess.run([sys.executable, here, name]).returncode != 0 for name in names)


if __name__ == "__main__":
    sys.exit(int(main()))
