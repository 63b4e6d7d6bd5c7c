"""All that a project needs for a --profile flag of its own:

python examples/profile_flag.py --profile
"""

import argparse

import hotlap
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits a small network.")
    parser.add_argument("--profile", action="store_true", help="print where the time went")
    args = parser.parse_args()

    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    optimizer = torch.optim.Adam(model.parameters())

    with hotlap.profile(enabled=args.profile):
        for _ in range(200):
            inputs = torch.randn(128, 64)
            with hotlap.zone("forward"):
                loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
            with hotlap.zone("backward"):
                optimizer.zero_grad()
                loss.backward()
            optimizer.step()
            hotlap.counter("loss", loss)
            hotlap.step()
    print(f"final loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
