"""The remembered classes in coordinates where the features have unit covariance.

There, the correlation of two rows' scores is the cosine of the rows, and a unit row has a unit variance.
"""

from dataclasses import dataclass

import numpy as np

from ccbm.cbm.large_arrays import row_blocks
from ccbm.cbm.memory import PRIOR_IMAGES, ClassMemory, add_ridge, covariance_factor, invert
from ccbm.core.arrays import TINY, Floats, unit_length

# A class's own directions count in full only when it has many more images than this.
_OWN_DIRECTIONS_PRIOR = 4
# Later classes will vary in directions that are quiet so far. Counting some variance there keeps a row
# from drifting along them for free, and losing its fidelity once they come.
_FUTURE_VARIANCE = 0.3
# New photos of a class also differ in ways that its training photos never did.
_UNSEEN_VARIANCE = 0.3
# Real classes have heavier tails than Gaussians, and few photos understate a class's spread.
_SPREAD, _SPREAD_OF_FEW, _WIDEST_SPREAD = 1.0, 4.0, 2.0
_CLASSES_AT_ONCE = 128


@dataclass(frozen=True)
class WhitenedClasses:
    """The classes as Gaussians in whitened coordinates.

    An image of class c is `means[c] + a @ directions(c) + b @ noise`, with `a` and `b` standard normal.
    `root.T @ root` is the features' covariance, and `inverse_root` the inverse of `root`. `scales` (C x 1 x 1) turn
    the directions in `memory` into standard deviations, and `spread` widens those.
    """

    means: Floats
    noise: Floats
    root: Floats
    inverse_root: Floats
    memory: ClassMemory
    scales: Floats
    spread: float

    def directions(self, labels: slice) -> Floats:
        """Whiten some classes' own directions. Those of all classes would be as large again as the memory."""
        scaled = self.memory.directions[labels] * self.scales[labels]
        return (self.spread * scaled.reshape(-1, len(self.root)) @ self.inverse_root).reshape(scaled.shape)

    def covariance(self) -> Floats:
        """Return the covariance within a typical class, before `spread`."""
        within = add_ridge(self.memory.within(PRIOR_IMAGES), _UNSEEN_VARIANCE).astype(np.float32)
        return self.inverse_root.T @ within @ self.inverse_root

    def place(self, features: Floats) -> Floats:
        """Return unit-length features, or their means, in these coordinates."""
        return (features - self.memory.centre) @ self.inverse_root

    def whiten_rows(self, rows: Floats) -> Floats:
        """Return the unit rows that score in these coordinates as the model's `rows` do, at unit variance."""
        return unit_length(rows @ self.root.T)

    def model_rows(self, rows: Floats) -> Floats:
        """Return the rows that score features as `rows` score these coordinates, but for an offset."""
        return rows @ self.inverse_root.T

    def deviations(self, rows: Floats) -> Floats:
        """Return the standard deviations of the scores of K x D rows, as the model has them."""
        lengths = [np.linalg.norm(rows[block] @ self.root.T, axis=1) for block in row_blocks(*rows.shape)]
        deviations: Floats = np.maximum(np.concatenate(lengths), TINY)
        return deviations


def whiten(memory: ClassMemory, spread: float | None = None) -> WhitenedClasses:
    """Whiten the remembered classes. `spread` scales all variation; the default is the one to learn with."""
    within = memory.within(PRIOR_IMAGES)
    total = add_ridge(within + memory.between(), _FUTURE_VARIANCE)
    root = covariance_factor(total)
    inverse_root = invert(root)
    scales = np.sqrt(1 / (memory.freedoms + _OWN_DIRECTIONS_PRIOR), dtype=np.float32)[:, None, None]
    # What the classes' own directions leave of the pooled covariance is shared by all.
    sizes, own = np.sqrt(memory.freedoms, dtype=np.float32)[:, None, None], np.zeros(total.shape, np.float32)
    for start in range(0, len(sizes), _CLASSES_AT_ONCE):
        block = slice(start, start + _CLASSES_AT_ONCE)
        class_rows = (memory.directions[block] * scales[block] * sizes[block]).reshape(-1, len(total))
        own += class_rows.T @ class_rows
    shared = add_ridge(within, _UNSEEN_VARIANCE) - own / (memory.degrees_of_freedom + PRIOR_IMAGES)
    spread = spread or min(_SPREAD + _SPREAD_OF_FEW / max(float(np.median(memory.counts)), 1) ** 0.5, _WIDEST_SPREAD)
    return WhitenedClasses(
        means=(memory.means - memory.centre) @ inverse_root,
        noise=spread * covariance_factor(shared) @ inverse_root,
        root=root,
        inverse_root=inverse_root,
        memory=memory,
        scales=scales,
        spread=spread,
    )


def anchor_rows(memory: ClassMemory, space: WhitenedClasses, texts: Floats) -> Floats:
    """Return the K x D unit rows whose scores best follow the activations of K text embeddings.

    Without a separate backbone these are the embeddings themselves. With one, they are the ridge fit to
    the activations of every image so far, which the stored cross-covariance gives in closed form.
    """
    if memory.cross_scatter is None:
        return space.whiten_rows(texts)
    return unit_length(texts @ memory.cross_covariance(PRIOR_IMAGES).T @ space.inverse_root)
