"""Minimise the loss of `loss.py` over a layer's free values, by L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from torch import Tensor

from ccbm.cbm.large_arrays import row_blocks
from ccbm.cbm.strategies.anchored.loss import Gaussians, Layer, Photos, class_loss, correction_loss, penalty
from ccbm.core.arrays import Floats

_HISTORY = 4  # Each step of it takes four times the room of the values.


@dataclass(frozen=True)
class Objective:
    """The loss over one vector: a shift of each class's bias, and then the values that `to_weights` makes a layer of.

    Without its shift, a class's border lies halfway to its mean. That leaves the shifts little to learn.
    """

    to_weights: Callable[[Tensor], Tensor]
    ridge: float
    classes: Gaussians
    corrections: Photos | None

    def layer(self, vector: Tensor) -> Layer:
        count = len(self.classes.labels)
        weights = self.to_weights(vector[count:])
        return Layer(weights, vector[:count] - (weights * self.classes.means).sum(dim=1) / 2)

    def differentiate(self, point: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient. The classes take their turns in blocks, which bounds the memory."""
        vector = torch.tensor(point, dtype=torch.float32, requires_grad=True)
        layer, (count, directions, _) = self.layer(vector), self.classes.directions.shape
        leaves = Layer(*(part.detach().requires_grad_() for part in layer))
        rest = penalty(vector[count:], self.ridge)
        if self.corrections:
            rest = rest + correction_loss(layer, self.corrections)
        value = rest.item()
        for block in row_blocks(count, count * (1 + directions)):
            part = class_loss(leaves, Gaussians(*(field[block] for field in self.classes)))
            part.backward()  # type: ignore[no-untyped-call]
            value += part.item()
        chained = sum(
            ((part * leaf.grad).sum() for part, leaf in zip(layer, leaves, strict=True) if leaf.grad is not None), rest
        )
        return value, torch.autograd.grad(chained, vector)[0].numpy()


def descend(
    objective: Objective, start: Floats, least: Floats | None, steps: int, on_step: Callable[[], None]
) -> Floats:
    """Return the best vector after at most so many steps from `start`. No entry falls below its `least`."""
    result = minimize(
        objective.differentiate,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=None if least is None else Bounds(least, np.inf),
        callback=lambda _: on_step(),
        options={"maxiter": steps, "maxcor": _HISTORY},
    )
    for _ in range(steps - result.nit):
        on_step()
    vector: Floats = result.x.astype(np.float32)
    return vector
