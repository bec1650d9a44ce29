"""The remembered classes as Gaussians, whose samples stand in for photos when a model is measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccbm.cbm.memory import PRIOR_IMAGES, ClassMemory, add_ridge, covariance_factor
from ccbm.cbm.model import Linear
from ccbm.core.arrays import Floats

# A class's own directions count in full only when it has many more images than this.
_OWN_DIRECTIONS_PRIOR = 4
# New photos of a class also differ in ways that its training photos never did.
_UNSEEN_VARIANCE = 0.3
_CLASSES_AT_ONCE = 128


@dataclass(frozen=True)
class Gaussians:
    """A sample of class c is `means[c] + scales[c] * a @ directions[c] + b @ noise`, with `a` and `b` standard normal.

    The `directions` are the memory's own array, which is too large to copy.
    """

    means: Floats
    directions: Floats
    scales: Floats
    noise: Floats


def class_gaussians(memory: ClassMemory) -> Gaussians:
    within = memory.within(PRIOR_IMAGES)
    scales = np.sqrt(1 / (memory.freedoms + _OWN_DIRECTIONS_PRIOR), dtype=np.float32)[:, None, None]
    # What the classes' own directions leave of the pooled covariance is shared by all.
    sizes, own = np.sqrt(memory.freedoms, dtype=np.float32)[:, None, None], np.zeros(within.shape, np.float32)
    for start in range(0, len(sizes), _CLASSES_AT_ONCE):
        block = slice(start, start + _CLASSES_AT_ONCE)
        class_rows = (memory.directions[block] * (scales[block] * sizes[block])).reshape(-1, len(within))
        own += class_rows.T @ class_rows
    shared = add_ridge(within, _UNSEEN_VARIANCE) - own / (memory.degrees_of_freedom + PRIOR_IMAGES)
    return Gaussians(memory.means, memory.directions, scales, covariance_factor(shared))


@dataclass(frozen=True)
class SampledLogits:
    """What a `linear` layer makes of so many `samples` of a class. Every layer gets the same samples."""

    gaussians: Gaussians
    linear: Linear
    samples: int

    @cached_property
    def _shared(self) -> Floats:
        noise = np.random.default_rng(0).standard_normal((self.samples, len(self.gaussians.noise)), np.float32)
        return noise @ self.gaussians.noise @ self.linear.weights.T

    def of_class(self, label: int) -> tuple[Floats, Floats]:
        """Return the C logits of the class's mean, and how far each sample's lie from them."""
        gaussians, weights = self.gaussians, self.linear.weights
        directions = gaussians.scales[label] * gaussians.directions[label]
        steps = np.random.default_rng(1).standard_normal((self.samples, len(directions)), np.float32)
        return weights @ gaussians.means[label] + self.linear.biases, steps @ (directions @ weights.T) + self._shared
