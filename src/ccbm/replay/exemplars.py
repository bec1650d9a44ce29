"""The stored examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.core.arrays import Floats, Integers


@dataclass(frozen=True)
class Exemplars:
    """N stored examples: `inputs`, `labels` among all classes, `tasks` (from 0), and that time's N x C `logits`."""

    inputs: NDArray[Any]
    labels: Integers
    tasks: Integers
    logits: Floats

    def logits_over(self, classes: int) -> Floats:
        """Widen the stored logits to `classes` columns.

        A class that came later gets the example's lowest logit, as in a head that had it from the start.
        """
        lowest = np.repeat(self.logits.min(axis=1, keepdims=True), classes - self.logits.shape[1], axis=1)
        return np.hstack([self.logits, lowest])


def balanced_sample(labels: Integers, max_examples: int, seed: int) -> Integers:
    """Return the positions of up to `max_examples` examples, taken at random from each class in turn."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    turns = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        in_class = labels[shuffled] == label
        turns[in_class] = np.arange(in_class.sum())
    positions: Integers = shuffled[np.argsort(turns, kind="stable")[:max_examples]]
    return positions


def add_exemplars(earlier: Exemplars | None, inputs: NDArray[Any], labels: Integers, logits: Floats) -> Exemplars:
    """Append one task's examples to those of the `earlier` tasks."""
    if earlier is None:
        return Exemplars(inputs, labels, np.zeros(len(labels), np.int64), logits)
    return Exemplars(
        np.concatenate([earlier.inputs, inputs]),
        np.concatenate([earlier.labels, labels]),
        np.concatenate([earlier.tasks, np.full(len(labels), earlier.tasks.max() + 1)]),
        np.concatenate([earlier.logits_over(logits.shape[1]), logits]),
    )
