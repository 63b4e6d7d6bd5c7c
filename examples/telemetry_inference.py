"""How long a transformer takes to answer, and how much GPU memory it needs, by batch size.

python examples/telemetry_inference.py

It runs on a CPU too, and then says why there are no GPU figures.
"""

import hotlap
import torch
from torch import nn

VOCABULARY = 8000


def make_model(width: int, depth: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, width),
        nn.TransformerEncoder(layer, depth),
        nn.Linear(width, VOCABULARY),
    )


def mib(size: float | None) -> str:
    return "-" if size is None else f"{size:.0f} MiB"


def main() -> None:
    has_gpu = torch.cuda.is_available()
    device = "cuda" if has_gpu else "cpu"
    width, depth, length = (1024, 12, 512) if has_gpu else (128, 2, 64)
    model = make_model(width, depth).to(device).eval()

    print(f"{'Batch':>5}{'Time':>12}{'Whole GPU':>12}{'Rise':>12}{'Tensors':>12}")
    for batch_size in (1, 4, 16):
        tokens = torch.randint(VOCABULARY, (batch_size, length), device=device)
        # No torch.cuda.synchronize() is needed: the block waits for the work that it queued.
        with torch.inference_mode(), hotlap.GPUProfiler() as profiler:
            model(tokens).argmax(-1)
        result = profiler.result()
        print(
            f"{batch_size:>5}{result.duration_sec * 1000:>9.1f} ms{mib(result.peak_vram_mb):>12}"
            f"{mib(result.vram_rise_mb):>12}{mib(result.torch_peak_allocated_mb):>12}"
        )
    if result.error_message:
        print(f"\nGPU: {result.error_message}")


if __name__ == "__main__":
    main()
