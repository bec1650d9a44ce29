"""Repeatable, shuffled batches for gradient descent."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Batches:
    """The batches of a training run over `count` examples.

    The run takes `fewest_epochs`, or as many more as make `fewest_steps` on small data.
    """

    count: int
    size: int
    fewest_epochs: int
    fewest_steps: int = 0

    @property
    def per_epoch(self) -> int:
        return math.ceil(self.count / self.size)

    def __len__(self) -> int:
        return self.per_epoch * max(self.fewest_epochs, math.ceil(self.fewest_steps / self.per_epoch))

    def shuffle(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        """Yield each batch's positions, shuffled anew for every epoch.

        An epoch's batches are of even size, since a last one of a single example breaks batch norm.
        """
        for _ in range(len(self) // self.per_epoch):
            yield from torch.randperm(self.count, generator=generator).tensor_split(self.per_epoch)


def repeat_if_single(positions: torch.Tensor) -> torch.Tensor:
    """Repeat a batch of one example, which leaves a mean loss as it is and lets batch norm take it."""
    return positions.repeat(2) if len(positions) == 1 else positions


@contextmanager
def seed_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators, from which layers draw weights and dropout, and restore them afterwards."""
    on_gpu = device is not None and device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):  # Which need not be the first.
                torch.cuda.manual_seed(seed)
        yield
