"""Logs how busy the GPU's SMs are beside a training loop's loss.

python examples/telemetry_training.py

Where SM activity cannot be measured, it warns once and trains all the same.
"""

import hotlap
import torch
from torch import nn


def main() -> None:
    has_gpu = torch.cuda.is_available()
    device = "cuda" if has_gpu else "cpu"
    width, batch_size, steps = (4096, 4096, 500) if has_gpu else (64, 128, 100)
    model = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.3 / width)

    handle = hotlap.setup_dcgm()
    try:
        for step in range(1, steps + 1):
            inputs = torch.randn(batch_size, width, device=device)
            loss = nn.functional.mse_loss(model(inputs), inputs[:, :1].abs())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % (steps // 10) == 0:
                line = f"step {step:>3}  loss {loss.item():.4f}"
                if metrics := hotlap.get_sm_metrics(handle):
                    line += (
                        f"  SMs {metrics['gpu_sm_active_pct']:.0f}% active,"
                        f" {metrics['gpu_sm_occupancy_pct']:.0f}% occupied"
                    )
                print(line)
    finally:
        hotlap.teardown_dcgm(handle)


if __name__ == "__main__":
    main()
