"""Accuracy on images that are gone, from samples of their classes' statistics."""

from functools import cached_property

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses, whiten
from ccbm.core.arrays import Floats

_SAMPLES = 400
_SPREADS = np.geomspace(0.25, 4, 81)


class AccuracyEstimator:
    """Estimates a model's accuracy. In its methods, `counts` map labels to their numbers of images."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    @cached_property
    def _whitened(self) -> tuple[WhitenedClasses, Floats, Floats]:
        """The classes, the D x C classifier in their coordinates, and the logits of samples of the shared variation."""
        space = whiten(self._checkpoint.memory, spread=1)
        classifier = space.root @ self._checkpoint.model.linear.weights.T
        noise = np.random.default_rng(0).standard_normal((_SAMPLES, len(space.noise)), np.float32)
        return space, classifier, noise @ space.noise @ classifier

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
        (space, classifier, shared), linear = self._whitened, self._checkpoint.model.linear
        total = np.zeros(len(spreads))
        for label, count in counts.items():
            mean, (directions,) = (
                linear.weights @ space.memory.means[label] + linear.biases,
                space.directions(slice(label, label + 1)),
            )
            steps = np.random.default_rng(1).standard_normal((_SAMPLES, len(directions)), np.float32)
            offsets = steps @ (directions @ classifier) + shared
            total += [count * ((mean + s * offsets).argmax(axis=1) == label).mean() for s in spreads]
        return total
