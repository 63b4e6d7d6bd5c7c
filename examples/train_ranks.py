"""Data-parallel training on CPUs, where the last rank's input is slow:

hotlap run torchrun --standalone --nproc-per-node 2 examples/train_ranks.py
"""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

WIDTH, BATCH_SIZE, STEPS = 256, 32, 40


class Shard(Dataset):
    def __init__(self, seconds_per_sample: float) -> None:
        self.seconds_per_sample = seconds_per_sample

    def __len__(self) -> int:
        return STEPS * BATCH_SIZE

    def __getitem__(self, index: int) -> torch.Tensor:
        if self.seconds_per_sample:
            time.sleep(self.seconds_per_sample)
        return torch.randn(WIDTH)


def main() -> None:
    dist.init_process_group("gloo")
    is_last = dist.get_rank() == dist.get_world_size() - 1
    layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for samples in DataLoader(Shard(0.0005 if is_last else 0), BATCH_SIZE):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(samples), samples).backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
