"""What one zone costs, from C and from Python."""

import statistics
import subprocess
import timeit
from collections.abc import Iterator

import hotlap
from harness import BUILD, Figure, interleave, median_ratio


def c_zone(threads: int, name: str) -> Figure:
    command = [BUILD / "bench/zone_cost", str(threads), f"threads-{threads}"]
    numbers = [float(word) for word in subprocess.check_output(command).split()]
    bare, zone = numbers[0::2], numbers[1::2]
    detail = f"{statistics.median(zone):.1f} ns against {statistics.median(bare):.1f} ns"
    return Figure(name, median_ratio(zone, bare), "x", detail, at_most=1.5)


class Empty:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


def python_zone() -> Figure:
    uses = 20_000
    names = {"hotlap": hotlap, "Empty": Empty}
    zone = timeit.Timer("with hotlap.zone('zone'): pass", globals=names)
    empty = timeit.Timer("with Empty(): pass", globals=names)
    with hotlap.profile(quiet=True) as profile:
        times = interleave(
            {"zone": lambda: zone.timeit(uses), "empty": lambda: empty.timeit(uses)}, rounds=200
        )
    assert profile.key_averages()[0].count == 200 * uses
    zone_ns, empty_ns = (statistics.median(times[name]) / uses * 1e9 for name in ("zone", "empty"))
    return Figure(
        "A Python zone, over an empty context manager",
        median_ratio(times["zone"], times["empty"]),
        "x",
        f"{zone_ns:.0f} ns against {empty_ns:.0f} ns",
        at_most=1,
    )


def measure() -> Iterator[Figure]:
    yield c_zone(1, "A C zone, over two reads of the CPU's counter")
    yield c_zone(2, "The same on two threads at once")
    yield python_zone()
