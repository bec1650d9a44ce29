"""The default learner's loss, in plain torch. The solver differentiates these very functions.

For an image's features x, a class's logit is the sum of two parts:

    named   = weights · (rows · x) + biases     fitted first and alone: own concepts only, and no negative weight
    unnamed = U · x + c                         fitted second, while the named part stays as it is

Each fit minimises `class_loss` plus its own `penalty`, which is convex. The last one adds `correction_loss`.
All of it is in coordinates where the classes' pooled covariance is the identity.
"""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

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
