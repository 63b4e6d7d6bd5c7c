"""A training loop with two faults to find. docs/guides/slow-step.md finds them:

hotlap run python examples/train_slowly.py
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WIDTH, BATCH_SIZE = 256, 64


class RemoteSamples(Dataset):
    """Each sample takes a moment to arrive, as from a network disk."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(0.00005)
        return torch.randn(WIDTH), index % 10


class Normalize(nn.Module):
    def __init__(self, by_row: bool) -> None:
        super().__init__()
        self.by_row = by_row

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if self.by_row:
            return torch.stack([row / row.norm() for row in rows])
        return rows / rows.norm(dim=1, keepdim=True)


class Classifier(nn.Module):
    def __init__(self, by_row: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(WIDTH, WIDTH)
        self.normalize = Normalize(by_row)
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return self.head(self.normalize(self.embed(samples)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small classifier, slowly.")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--workers", type=int, default=0, help="of the DataLoader")
    parser.add_argument("--batched", action="store_true", help="normalise all rows at once")
    args = parser.parse_args()

    torch.set_num_threads(1)
    model = Classifier(by_row=not args.batched)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = RemoteSamples(args.steps * BATCH_SIZE)

    for samples, labels in DataLoader(data, BATCH_SIZE, num_workers=args.workers):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(samples), labels).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
