"""How far two classes lie apart: the distance of their means, in standard deviations within a class."""

from collections.abc import Iterator, Sequence

import numpy as np

from ccbm.core.arrays import TINY, Floats

_RIVALS = 2
_SHRINKAGE = 0.05


def nearest_rivals(means: Floats, covariance: Floats, labels: Sequence[int]) -> Iterator[tuple[int, int, float]]:
    """Yield each of `labels` with each of its nearest other classes, and their Mahalanobis distance."""
    discriminants = np.linalg.solve(covariance, means.T).T
    lengths = (discriminants * means).sum(axis=1)
    for label in labels:
        squares = lengths[label] + lengths - 2 * means @ discriminants[label]
        squares[label] = np.inf
        for rival in np.argsort(squares, kind="stable")[: min(_RIVALS, len(means) - 1)].tolist():
            yield label, rival, max(float(squares[rival]), 0) ** 0.5


def best_gap(leads: Floats, covariance: Floats) -> float:
    """Return the gap along the best mix of K scores, from the differences of their means and their K x K covariance."""
    steadied = covariance + np.diag(_SHRINKAGE * np.diag(covariance) + TINY)
    return float(np.sqrt(leads @ np.linalg.solve(steadied, leads)))
