"""Array types and the small operations that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]

TINY = 1e-12


def unit_length(vectors: Floats) -> Floats:
    """Rows scaled to length 1, as float32. A zero row stays zero."""
    rows = np.asarray(vectors, dtype=np.float32)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), TINY)
    return scaled


def standardise(values: Floats) -> Floats:
    """The values less their mean, in standard deviations."""
    scores: Floats = (values - values.mean()) / max(float(values.std()), TINY)
    return scores


def class_means(vectors: Floats, labels: Integers, classes: int) -> Floats:
    """The mean row of each class, `classes` x D. A class without a row gets zeros."""
    members = (vectors[labels == label] for label in range(classes))
    return np.stack([rows.mean(axis=0) if len(rows) else rows.sum(axis=0) for rows in members])


def column_cosines(first: Floats, second: Floats) -> Floats:
    """The cosine between matching columns of two N x K arrays."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    cosines: Floats = (first * second).sum(axis=0) / np.maximum(lengths, np.finfo(np.float64).tiny)
    return cosines


def sigmoid(log_odds: Floats) -> Floats:
    chances: Floats = (1 + np.tanh(log_odds / 2)) / 2
    return chances
