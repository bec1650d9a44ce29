"""The two ways in which a photo is hidden among five: mixing it with others, and blurring it.

A photo makes up a fifth of a mean of five. It makes up no more than that of any direction that `mixing_weights` gives.
A mean itself cannot be mixed further, and two means that differ by one photo give that photo away, however many they
share. So a mean leaves the project's statistics only with `blur` added.
"""

from functools import cache

import numpy as np

from ccbm.core.arrays import TINY, Floats, Integers

FEWEST_PHOTOS = 5
# With one direction for five photos, every photo would need exactly a fifth. A sixth leaves the directions a choice.
PHOTOS_PER_DIRECTION = 6

_MOST_SHARE = 1 / FEWEST_PHOTOS
_CLIPPED_SHARE = 0.9 * _MOST_SHARE
_MOST_ROUNDS = 30
_NEGLIGIBLE = 1e-5  # Of the strongest direction's variance.

# The blur's squared length. It is that of the four other photos in a mean of five, where each lies 0.2 from its class's
# mean, as in CIFAR-100. It must not follow the data: one blur at two scales could be solved for.
_BLUR = 0.8
# Rounding an embedding to 16 bits moves the blur by a fiftieth. A guess that is off by 0.05 learns nothing of it.
_FREQUENCY = 50


def blur(sums: Floats) -> Floats:
    """Return the noise that hides one photo in each of N x D sums of unit vectors.

    A sum decides its own noise. So the same photos give the same model, any other photo gives unrelated noise, and
    there is no key that could be lost or found.
    """
    width = sums.shape[-1]
    noise: Floats = np.sin(sums.astype(np.float32) @ _scrambler(width)) * np.float32(np.sqrt(2 * _BLUR / width))
    return noise


def blur_means(means: Floats, counts: Integers) -> Floats:
    """Blur each of C x D means of so many unit vectors. The more there are, the less it moves."""
    sizes = np.asarray(counts, np.float32)[:, None]
    blurred: Floats = means + blur(means * sizes) / np.maximum(sizes, 1)
    return blurred


@cache
def _scrambler(width: int) -> Floats:
    """The legacy generator gives the same numbers in every version of NumPy."""
    return (_FREQUENCY * np.random.RandomState(0).standard_normal((width, width))).astype(np.float32)


def mixing_weights(offsets: Floats, count: int) -> Floats:
    """Return up to `count` orthonormal rows of weights, which mix N x D `offsets` into their main directions.

    No offset has over a fifth of the squared weights, in any row or combination of rows. Where one has, as an unusual
    photo does in a principal direction, its weights are cut down and the rows made orthonormal again.
    """
    weights = principal_weights(offsets, count)
    for _ in range(_MOST_ROUNDS):
        shares = np.square(weights).sum(axis=0)
        if shares.max(initial=0) <= _MOST_SHARE:
            return weights
        weights = weights * np.sqrt(_CLIPPED_SHARE / np.maximum(shares, _CLIPPED_SHARE))
        values, vectors = np.linalg.eigh(weights @ weights.T)
        weights = (vectors / np.sqrt(np.maximum(values, TINY))) @ vectors.T @ weights
    return mixing_weights(offsets, count // 2)


def principal_weights(rows: Floats, count: int) -> Floats:
    """Return the orthonormal weights that turn N x D `rows` into at most `count` principal directions, in order."""
    from scipy.linalg import eigh

    size = min(rows.shape)
    if not (size and count):
        return np.empty((0, len(rows)), np.float32)
    is_wide = len(rows) == size
    values, vectors = eigh(
        rows @ rows.T if is_wide else rows.T @ rows, subset_by_index=(max(size - count, 0), size - 1)
    )
    kept = np.flatnonzero(values > max(_NEGLIGIBLE * values[-1], TINY))[::-1]
    weights: Floats = vectors.T[kept] if is_wide else (vectors[:, kept] / np.sqrt(values[kept])).T @ rows.T
    return weights
