"""The solver's two optimisers, each for one tensor. torch's optimiser classes take seconds to import."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from ccbm.core.arrays import TINY

_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
_MOMENTUM, _LENGTH_MEMORY = 0.8, 0.9


class Adam:
    def __init__(self, values: Tensor, rate: float) -> None:
        self._values, self._rate = values, rate
        self._means, self._squares, self._steps = torch.zeros_like(values), torch.zeros_like(values), torch.zeros(())

    def step(self, gradient: Tensor, rate_factor: float) -> None:
        """Take one step, with the learning rate scaled by `rate_factor`."""
        tensors = [self._values], [gradient.contiguous()], [self._means], [self._squares]
        adam(*tensors, [], [self._steps], fused=True, lr=rate_factor * self._rate, **_ADAM)


class RowDescent:
    """Descent with Nesterov's momentum, in which each row's steps are about `rate` long.

    Adam would scale each coordinate by itself. That turns a row's step away from its gradient, and so a row at the
    limit of its drift would settle in the wrong place.
    """

    def __init__(self, rows: Tensor, rate: float) -> None:
        self._rows, self._rate, self._steps = rows, rate, 0
        self._mean, self._squared_lengths = torch.zeros_like(rows), torch.zeros(len(rows), 1)

    def step(self, gradient: Tensor, rate_factor: float) -> None:
        """Take one step, with its length scaled by `rate_factor`."""
        self._steps += 1
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._squared_lengths.lerp_(gradient.square().sum(dim=1, keepdim=True), 1 - _LENGTH_MEMORY)
        direction = self._mean.lerp(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM ** (self._steps + 1))
        lengths = (self._squared_lengths / (1 - _LENGTH_MEMORY**self._steps)).sqrt()
        self._rows -= rate_factor * self._rate * direction / (lengths + TINY)
