"""Find the classes whose images lie nearest to each other, before any model exists.

The pairs that a trained model does confuse are another matter, for which see `cbm.evaluation.confusions`.
"""

from collections.abc import Sequence

import numpy as np

from ccbm.core.arrays import Floats, unit_length


def find_look_alikes(classes: Sequence[str], centroids: Floats, count: int = 2) -> dict[str, list[str]]:
    """Return each class's `count` nearest other classes, nearest first, by the cosine of `centroids` (classes x D)."""
    directions = unit_length(centroids)
    look_alikes = {}
    for name, direction in zip(classes, directions, strict=True):
        nearest = np.argsort(-(directions @ direction), kind="stable")[: count + 1]
        look_alikes[name] = [classes[label] for label in nearest if classes[label] != name][:count]
    return look_alikes
