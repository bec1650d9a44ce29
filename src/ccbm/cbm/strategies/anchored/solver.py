"""Fit new concept rows and the whole head by gradient descent, on samples from the remembered classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.optim.adam import adam

from ccbm.cbm.strategies.anchored.sampler import Sampler
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from ccbm.cbm.training_task import Schedule
from ccbm.core.arrays import Floats

_PRUNING = (0.2, 0.6)  # The part of the run in which classes shed concepts.
_START_WEIGHT = 3.0  # Shared among a class's concepts.
_REQUIRED_WEIGHT = 0.25  # The least that a concept added by a person gets, so that it does take part.
_FIRST = 1e3
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


@dataclass(frozen=True)
class ConceptChoice:
    """Class c may use `most` of the rows `candidates[c]`, and must use the first `required[c]` of them."""

    candidates: list[list[int]]
    required: list[int]
    most: int


@dataclass(frozen=True)
class Solution:
    """In whitened coordinates: all K unit rows, and the head over their scores."""

    rows: Floats
    weights: Floats
    support: NDArray[np.bool_]
    biases: Floats


class _Adam:
    """Through torch's function, since its optimiser classes take seconds to import the compiler."""

    def __init__(self, values: torch.Tensor, rate: float) -> None:
        self._values, self._rate = values, rate
        self._means, self._squares, self._steps = torch.zeros_like(values), torch.zeros_like(values), torch.zeros(())

    def step(self, gradient: torch.Tensor, share: float) -> None:
        """At that `share` of the rate."""
        tensors = [self._values], [gradient.contiguous()], [self._means], [self._squares]
        adam(*tensors, [], [self._steps], fused=True, lr=share * self._rate, **_ADAM)


def fit_rows_and_head(
    space: WhitenedClasses,
    frozen: Floats,
    anchors: Floats,
    choice: ConceptChoice,
    schedule: Schedule,
    seed: int,
    on_step: Callable[[], None],
) -> Solution:
    """Rows are `frozen`, then one for each of `anchors`.

    Minimises cross-entropy + anchor * mean(1 - cos(row, its anchor)) + decay * mean(|class weights|^2),
    keeping every weight at 0 or more and every cosine at `least_correlation` or more.
    """
    fixed, start = (torch.tensor(array, dtype=torch.float32) for array in (frozen, anchors))
    classes, concepts = len(space.means), len(fixed) + len(start)
    candidates, most = choice.candidates, choice.most
    widest = max(map(len, candidates))
    ids = torch.tensor([own + [0] * (widest - len(own)) for own in candidates])
    alive = torch.tensor([[slot < len(own) for slot in range(widest)] for own in candidates])
    required = torch.arange(widest) < torch.tensor(choice.required)[:, None]
    if classes == 1:  # Nothing to tell apart, so nothing to choose concepts or weights by.
        alive[:, most:] = required[:, most:]
    weights = (_START_WEIGHT * alive / alive.sum(dim=1, keepdim=True)).requires_grad_()
    shifts = torch.zeros(classes, requires_grad=True)
    drift = torch.zeros_like(start, requires_grad=True)

    optimisers = [
        _Adam(weights, schedule.head_rate),
        _Adam(shifts, schedule.head_rate),
        _Adam(drift, schedule.row_rate),
    ]
    generator = torch.Generator().manual_seed(seed)
    sampler = Sampler(space, fixed, ids.masked_fill(~alive, -1), schedule.samples_per_class, generator)
    for step in range(schedule.steps):
        if classes > 1:
            rows = functional.normalize(start + drift, dim=1)
            strayed = (1 - (rows * start).sum(dim=1)).sum() / concepts
            decay = weights.square().sum() / classes
            error = functional.cross_entropy(sampler.logits(weights * alive, rows, shifts), sampler.labels)
            loss = error + schedule.anchor * strayed + schedule.weight_decay * decay
            gradients = torch.autograd.grad(loss, (weights, shifts, drift))
            with torch.no_grad():
                for optimiser, gradient in zip(optimisers, gradients, strict=True):
                    optimiser.step(gradient, min(1, 2 - 2 * step / schedule.steps))
                _limit_drift(drift, start, schedule.least_correlation)
                weights.clamp_(min=_REQUIRED_WEIGHT * required)
                alive = required | _prune(weights + _FIRST * required, alive, most, (step + 1) / schedule.steps)
                weights *= alive
        on_step()
    with torch.no_grad():
        rows = torch.cat([fixed, functional.normalize(start + drift, dim=1)])
        head = torch.zeros(classes, concepts).scatter_add(1, ids, weights * alive)
        biases = sampler.even_biases(head @ rows) + shifts
    support = torch.zeros(classes, concepts).scatter_add(1, ids, alive.float()) > 0
    return Solution(rows.numpy(), head.numpy(), support.numpy(), biases.numpy())


def _limit_drift(drift: torch.Tensor, start: torch.Tensor, least_correlation: float) -> None:
    """Keep each row's drift at right angles to its anchor, and no longer than the correlation allows."""
    longest = (1 / least_correlation**2 - 1) ** 0.5
    drift -= (drift * start).sum(dim=1, keepdim=True) * start
    drift *= (longest / drift.norm(dim=1, keepdim=True).clamp(min=1e-9)).clamp(max=1)


def _prune(weights: torch.Tensor, alive: torch.Tensor, most: int, progress: float) -> torch.Tensor:
    """Shed each class's weakest concepts a few at a time, so that the rest can take over their work."""
    widest = alive.shape[1]
    share = min(max((progress - _PRUNING[0]) / (_PRUNING[1] - _PRUNING[0]), 0), 1)
    keep = round(widest - (widest - most) * share)
    if keep >= widest:
        return alive
    strongest = (weights + 1).masked_fill(~alive, 0).topk(keep).indices
    return alive & torch.zeros_like(alive).scatter(1, strongest, True)
