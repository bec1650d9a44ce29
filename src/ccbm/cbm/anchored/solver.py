"""The default learner's loss, and its two fits: the named part, and then the unnamed one.

For an image's features x, a class's logit is the sum of two parts:

    named   = weights · (rows · x) + biases     fitted first and alone: own concepts only, and no negative weight
    unnamed = U · x + c                         fitted second, while the named part stays as it is

Each fit minimises `class_loss` plus its own `penalty`, which is convex. The last one adds `correction_loss`.
All of it is in coordinates where the classes' pooled covariance is the identity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from torch import Tensor
from torch.nn import functional

from ccbm.cbm.anchored.whitening import Whitening
from ccbm.cbm.model import Linear
from ccbm.cbm.statistics import ClassMemory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, Integers, row_blocks, unit_length

NAMED_RIDGE, UNNAMED_RIDGE = 0.005, 0.007
_CORRECTION_WEIGHT = 0.05  # Of one photo, where one class weighs 1.
_CORRECTION_MARGIN = 0.5  # In logits.


class Layer(NamedTuple):
    """C x D `weights` and C `biases`."""

    weights: Tensor
    biases: Tensor


class Gaussians(NamedTuple):
    """Some of the classes, by their `labels`.

    The covariance of class i is `pooled[i]` times the identity, plus `directions[i].T @ directions[i]`.
    """

    labels: Tensor
    means: Tensor
    pooled: Tensor
    directions: Tensor


class Photos(NamedTuple):
    labels: Tensor
    points: Tensor


def class_loss(layer: Layer, classes: Gaussians) -> Tensor:
    """Bound the cross-entropy that endless samples of each class would have, and sum that over the classes.

    A rival's lead over the right class is Gaussian, so the mean of its exponential is exp(mean + variance / 2).
    Jensen's inequality then gives the bound (Wang et al. 2019, "Implicit semantic data augmentation").
    """
    weights, own = layer.weights, layer.weights[classes.labels]
    distances = weights.square().sum(dim=1) + own.square().sum(dim=1, keepdim=True) - 2 * own @ weights.T
    swings = classes.directions @ weights.T
    swings = swings - swings.take_along_dim(classes.labels[:, None, None], dim=2)
    variances = classes.pooled[:, None] * distances + swings.square().sum(dim=1)
    logits = functional.linear(classes.means, *layer) + variances / 2
    return functional.cross_entropy(logits, classes.labels, reduction="sum")


def correction_loss(layer: Layer, photos: Photos) -> Tensor:
    """Pull on each photo that a person has put right until it leads. It is a rare look, which a Gaussian misses."""
    logits, labels = functional.linear(photos.points, *layer), photos.labels[:, None]
    shortfalls = (logits - logits.gather(1, labels) + _CORRECTION_MARGIN).scatter(1, labels, 0)
    return _CORRECTION_WEIGHT * shortfalls.relu().square().sum()


def penalty(weights: Tensor, ridge: float) -> Tensor:
    """The named part pays for its concepts' weights, each over a score of unit variance, and the unnamed part for U."""
    return ridge * weights.square().sum()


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


_START_WEIGHT = 3.0  # Shared among a class's concepts.
_REQUIRED_WEIGHT = 0.25  # The least that a concept added by a person gets, so that it does take part.
# A class's own directions take this share of its covariance once it has many more images than the second number.
_OWN_SHARE, _OWN_PRIOR = 0.6, 4
_MOST_DIRECTIONS = 2**14  # Of all classes together. Past 512 classes, each gives only its strongest.


class Candidates(NamedTuple):
    """Pairs of a class and a row that it may weight, or is `required` to. The `labels` are sorted."""

    labels: Integers
    ids: Integers
    required: NDArray[np.bool_]


class NamedFit(NamedTuple):
    """The pairs that were `kept` and their `weights`, and the `layer` that those make in the solver's coordinates."""

    kept: Candidates
    weights: Floats
    layer: Linear


@dataclass(frozen=True)
class Solver:
    """Fits layers for the classes of `memory`, in a `space` where their pooled covariance is the identity."""

    memory: ClassMemory
    space: Whitening
    on_step: Callable[[], None]

    def fit_named(
        self, rows: Floats, candidates: Candidates, most: int, steps: int, corrections: EmbeddedImages | None
    ) -> NamedFit:
        """Weight the `rows`, which are in the solver's coordinates.

        Two thirds of the way, each class drops all but its `most` heaviest, and the rest take over their work.
        So few weights gain little from the classes' own directions or from a prior, and do without both.
        """
        table, classes, photos = _tensor(rows), self._gaussians(self.memory.means, 0), self._photos(corrections)
        count = len(classes.labels)

        def fit(pairs: Candidates, start: Floats, steps: int) -> tuple[Objective, Floats]:
            ids, firsts = torch.as_tensor(pairs.ids), torch.as_tensor(np.searchsorted(pairs.labels, range(count)))

            def sum_rows(weights: Tensor) -> Tensor:
                return functional.embedding_bag(ids, table, firsts, mode="sum", per_sample_weights=weights)

            objective = Objective(sum_rows, NAMED_RIDGE, classes, photos)
            least = np.concatenate([np.full(count, -np.inf), _REQUIRED_WEIGHT * pairs.required])
            return objective, descend(objective, np.maximum(start, least), least, steps, self.on_step)

        even = _START_WEIGHT / np.bincount(candidates.labels)[candidates.labels]
        _, vector = fit(candidates, np.concatenate([np.zeros(count), even]), steps - steps // 3)
        is_kept = _heaviest(candidates, vector[count:], most)
        kept = Candidates._make(field[is_kept] for field in candidates)
        objective, vector = fit(kept, np.concatenate([vector[:count], vector[count:][is_kept]]), steps // 3)
        return NamedFit(kept, vector[count:], _layer(objective, vector))

    def fit_unnamed(self, named: Linear, means: Floats, steps: int, corrections: EmbeddedImages | None) -> Linear:
        """Fit what the `named` layer leaves of classes with these `means`, and return it over unit features."""
        classes, fixed = self._gaussians(means, max(_MOST_DIRECTIONS // len(means), 1)), _tensor(named.weights)
        objective = Objective(
            lambda free: fixed + free.view_as(fixed), UNNAMED_RIDGE, classes, self._photos(corrections)
        )
        shifts = named.biases + (named.weights * classes.means.numpy()).sum(axis=1) / 2
        start = np.concatenate([shifts, np.zeros(fixed.numel())])
        whole = _layer(objective, descend(objective, start, None, steps, self.on_step))
        # What all classes get alike decides nothing, and would only blur what an answer's share says.
        weights, biases = (
            part - part.mean(axis=0) for part in (whole.weights - named.weights, whole.biases - named.biases)
        )
        weights = self.space.model_rows(weights)
        return Linear(weights, biases - weights @ self.space.centre)

    def _gaussians(self, means: Floats, directions: int) -> Gaussians:
        """Describe each class by the pooled covariance and its own strongest `directions`."""
        own, freedoms = self.memory.directions[:, :directions], self.memory.freedoms
        scales = bool(directions) * _OWN_SHARE / (freedoms + _OWN_PRIOR)
        whitened = _tensor(own.reshape(-1, own.shape[2]) @ self.space.inverse_root).view(own.shape)
        whitened *= _tensor(np.sqrt(scales))[:, None, None]
        points, pooled = _tensor(self.space.place(means)), _tensor(1 - scales * freedoms)
        return Gaussians(torch.arange(len(means)), points, pooled, whitened)

    def _photos(self, images: EmbeddedImages | None) -> Photos | None:
        if not images:
            return None
        return Photos(torch.as_tensor(images.labels), _tensor(self.space.place(unit_length(images.features))))


def _heaviest(candidates: Candidates, weights: Floats, most: int) -> NDArray[np.bool_]:
    """Mark each class's `most` heaviest pairs, of which the required ones come first and always stay."""
    order = np.lexsort((-weights, ~candidates.required, candidates.labels))
    ranks = order.argsort() - np.searchsorted(candidates.labels, candidates.labels)
    kept: NDArray[np.bool_] = (ranks < most) | candidates.required
    return kept


def _layer(objective: Objective, vector: Floats) -> Linear:
    return Linear(*(part.numpy() for part in objective.layer(_tensor(vector))))


def _tensor(array: Floats) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32)
