"""Measure a model on images that are gone, by samples from their classes' statistics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.matrices import covariance_factor
from ccbm.cbm.model import Linear
from ccbm.cbm.statistics import ClassMemory
from ccbm.core.arrays import Floats

# A class's own directions count in full only when it has many more images than this.
_OWN_DIRECTIONS_PRIOR = 4
# New photos of a class also differ in ways that its training photos never did.
_UNSEEN_VARIANCE = 0.3
_CLASSES_AT_ONCE = 128
_SAMPLES = 400
_SPREADS = np.geomspace(0.25, 4, 81)


@dataclass(frozen=True)
class HeldOutGaussians:
    """The classes as new photos show them, which is wider than what `ClassMemory.draw_like_training` draws.

    A sample of class c is `means[c] + scales[c] * a @ directions[c] + b @ noise`, with `a` and `b` standard normal.
    The `directions` are the memory's own array, which is too large to copy.
    """

    means: Floats
    directions: Floats
    scales: Floats
    noise: Floats


def held_out_gaussians(memory: ClassMemory) -> HeldOutGaussians:
    """Describe how held-out photos of the classes would vary."""
    width = memory.means.shape[1]
    scales = np.sqrt(1 / (memory.freedoms + _OWN_DIRECTIONS_PRIOR), dtype=np.float32)[:, None, None]
    # What the classes' own directions leave of the pooled covariance is shared by all.
    sizes = np.sqrt(memory.freedoms, dtype=np.float32)[:, None, None]
    own = np.zeros((width, width), np.float32)
    for start in range(0, len(sizes), _CLASSES_AT_ONCE):
        block = slice(start, start + _CLASSES_AT_ONCE)
        class_rows = (memory.directions[block] * (scales[block] * sizes[block])).reshape(-1, width)
        own += class_rows.T @ class_rows
    shared = memory.shrunk_within(_UNSEEN_VARIANCE) - own / memory.steadied_freedom
    return HeldOutGaussians(memory.means, memory.directions, scales, covariance_factor(shared))


@dataclass(frozen=True)
class SampledLogits:
    """What a `linear` layer makes of so many `samples` of a class. Every layer gets the same samples."""

    gaussians: HeldOutGaussians
    linear: Linear
    samples: int

    @cached_property
    def _shared(self) -> Floats:
        noise = np.random.default_rng(0).standard_normal((self.samples, len(self.gaussians.noise)), np.float32)
        return noise @ self.gaussians.noise @ self.linear.weights.T

    def of_class(self, label: int) -> tuple[Floats, Floats]:
        """Return the C logits of the class's mean, and how far each sample's lie from them."""
        gaussians = self.gaussians
        weights = self.linear.weights
        directions = gaussians.scales[label] * gaussians.directions[label]
        steps = np.random.default_rng(1).standard_normal((self.samples, len(directions)), np.float32)
        return weights @ gaussians.means[label] + self.linear.biases, steps @ (directions @ weights.T) + self._shared


class AccuracyEstimator:
    """Estimates a model's accuracy. In its methods, `counts` map labels to their numbers of images."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    @cached_property
    def _logits(self) -> SampledLogits:
        checkpoint = self._checkpoint
        return SampledLogits(held_out_gaussians(checkpoint.memory), checkpoint.model.linear, _SAMPLES)

    def count_correct(self, counts: dict[int, int], spread: float) -> float:
        """Estimate how many of the images the model would get right."""
        return float(self._count_correct(counts, np.array([spread]))[0])

    def fit_spread(self, counts: dict[int, int], measured: int) -> float:
        """Find the spread at which the estimate is what was `measured`; of several, the nearest to 1.

        Samples of training statistics are easier or harder than real held-out images, and this makes up for it.
        """
        misses = np.abs(self._count_correct(counts, _SPREADS) - measured)
        close = np.flatnonzero(misses <= max(misses.min(), min(0.25, sum(counts.values()) / 1000)))
        return float(min(_SPREADS[close], key=lambda spread: abs(np.log(spread))))

    def _count_correct(self, counts: dict[int, int], spreads: Floats) -> Floats:
        total = np.zeros(len(spreads))
        for label, count in counts.items():
            mean, offsets = self._logits.of_class(label)
            total += [count * ((mean + s * offsets).argmax(axis=1) == label).mean() for s in spreads]
        return total
