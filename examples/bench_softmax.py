"""Two ways to compute a softmax, on the GPU if there is one.

python examples/bench_softmax.py
pytest examples/bench_softmax.py --hotlap-timer=ops    # or device, on a GPU
"""

from typing import Any

import hotlap
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
scores = torch.randn(64, 512, device=DEVICE)


def by_hand() -> torch.Tensor:
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def fused() -> torch.Tensor:
    return scores.softmax(-1)


def test_by_hand(benchmark: Any) -> None:
    """Knows nothing of hotlap: the command line chooses its timer."""
    benchmark(by_hand)


def test_fused(benchmark: Any) -> None:
    """Adds its bandwidth to the saved results."""
    wrapped = hotlap.Benchmark(benchmark, timer=None if DEVICE == "cuda" else "ops")
    wrapped.set_metrics(scores, wrapped(fused))


if __name__ == "__main__":
    print(hotlap.bench(by_hand), end="\n\n")
    print(hotlap.compare(by_hand, fused))
