"""Fit new concept rows and the whole head by gradient descent, on samples from the remembered classes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

from ccbm.cbm.strategies.anchored.corrections import CorrectionLoss
from ccbm.cbm.strategies.anchored.optimisers import Adam, RowDescent
from ccbm.cbm.strategies.anchored.sampler import choose_sampler
from ccbm.cbm.strategies.anchored.schedule import Schedule
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, Integers

_PRUNING = (0.2, 0.6)  # The part of the run in which classes shed concepts.
_START_WEIGHT = 3.0  # Shared among a class's concepts.
_REQUIRED_WEIGHT = 0.25  # The least that a concept added by a person gets, so that it does take part.
_REQUIRED_BONUS = 1e3  # Ranks required concepts above all others when pruning.


@dataclass(frozen=True)
class ConceptChoice:
    """The concepts that each class may use.

    Class c keeps `concepts_per_class` of the rows `candidates[c]`, and must use the first `required[c]` of them.
    """

    candidates: list[list[int]]
    required: list[int]
    concepts_per_class: int


@dataclass(frozen=True)
class Solution:
    """The new unit `rows` in whitened coordinates, and the head.

    Class `labels[i]` kept the row `ids[i]`, and gives it `weights[i]` when its scores are scaled to unit variance.
    """

    rows: Floats
    labels: Integers
    ids: Integers
    weights: Floats
    biases: Floats


def fit_rows_and_head(
    space: WhitenedClasses,
    frozen: Floats,
    anchors: Floats,
    choice: ConceptChoice,
    schedule: Schedule,
    seed: int,
    on_step: Callable[[], None],
    corrections: EmbeddedImages | None = None,
) -> Solution:
    """Fit the head and one new row for each of `anchors`. The new rows follow the model's `frozen` ones.

    Minimises cross-entropy + anchor * mean(1 - cos(row, its anchor)) + decay * mean(|class weights|^2),
    keeping every weight at 0 or more and every cosine at `least_correlation` or more.
    """
    anchor_rows = torch.as_tensor(anchors, dtype=torch.float32)
    classes, concepts = len(space.means), len(frozen) + len(anchor_rows)
    candidates, concepts_per_class = choice.candidates, choice.concepts_per_class
    widest = max(map(len, candidates))
    ids = torch.tensor([class_rows + [0] * (widest - len(class_rows)) for class_rows in candidates])
    active = torch.tensor([[slot < len(class_rows) for slot in range(widest)] for class_rows in candidates])
    required = torch.arange(widest) < torch.tensor(choice.required)[:, None]
    if classes == 1:  # Nothing to tell apart, so nothing to choose concepts or weights by.
        active[:, concepts_per_class:] = required[:, concepts_per_class:]
    weights = _START_WEIGHT * active / active.sum(dim=1, keepdim=True)
    shifts, drift, rows = torch.zeros(classes), torch.zeros_like(anchor_rows), anchor_rows

    head_optimisers = Adam(weights, schedule.head_rate), Adam(shifts, schedule.head_rate)
    row_optimiser, generator = RowDescent(drift, schedule.row_rate), torch.Generator().manual_seed(seed)
    sampler = choose_sampler(space, frozen, ids.masked_fill(~active, -1), schedule.samples_per_class, generator)
    corrected = CorrectionLoss(space, frozen, ids, corrections) if corrections else None
    sampler.hold(rows)

    def step_head(step: int, to_rows: torch.Tensor) -> None:
        to_weights, to_shifts = sampler.head_gradients(weights, shifts)
        if corrected:
            for total, part in zip(
                (to_weights, to_rows, to_shifts), corrected.gradients(weights, rows, shifts), strict=True
            ):
                total += part
        to_weights.add_(weights, alpha=2 * schedule.weight_decay / classes).mul_(active)
        for optimiser, gradient in zip(head_optimisers, (to_weights, to_shifts), strict=True):
            optimiser.step(gradient, schedule.rate_factor(step))
        weights.clamp_(min=_REQUIRED_WEIGHT * required)
        ranks = weights + _REQUIRED_BONUS * required
        active.copy_(required | _prune(ranks, active, concepts_per_class, (step + 1) / schedule.steps))
        weights.mul_(active)

    for steps in schedule.row_steps() if classes > 1 else ():
        to_rows = torch.zeros_like(rows)
        for step in steps:
            step_head(step, to_rows)
            on_step()
        to_rows = (to_rows + sampler.row_gradient(weights)) / len(steps) - schedule.anchor / concepts * anchor_rows
        lengths = (1 + drift.square().sum(dim=1, keepdim=True)).sqrt()
        across = to_rows - (to_rows * rows).sum(dim=1, keepdim=True) * rows  # A row stays at unit length.
        row_optimiser.step(across / lengths, schedule.rate_factor(steps[-1]))
        _limit_drift(drift, anchor_rows, schedule.least_correlation)
        rows = functional.normalize(anchor_rows + drift, dim=1)
        sampler.hold(rows)
    biases = sampler.even_biases(weights) + shifts
    return Solution(*(part.numpy() for part in (rows, active.nonzero()[:, 0], ids[active], weights[active], biases)))


def _limit_drift(drift: torch.Tensor, anchor_rows: torch.Tensor, least_correlation: float) -> None:
    """Keep each row's drift at right angles to its anchor, and no longer than the correlation allows."""
    longest = (1 / least_correlation**2 - 1) ** 0.5
    drift -= (drift * anchor_rows).sum(dim=1, keepdim=True) * anchor_rows
    drift *= (longest / drift.norm(dim=1, keepdim=True).clamp(min=1e-9)).clamp(max=1)


def _prune(weights: torch.Tensor, active: torch.Tensor, concepts_per_class: int, progress: float) -> torch.Tensor:
    """Shed each class's weakest concepts a few at a time, so that the rest can take over their work."""
    widest = active.shape[1]
    share = min(max((progress - _PRUNING[0]) / (_PRUNING[1] - _PRUNING[0]), 0), 1)
    keep = round(widest - (widest - concepts_per_class) * share)
    if keep >= widest:
        return active
    strongest = (weights + 1).masked_fill(~active, 0).topk(keep).indices
    return active & torch.zeros_like(active).scatter(1, strongest, True)
