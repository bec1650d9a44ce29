"""Tell images of classes that were never learned."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.hiding import is_shared, principal_weights
from ccbm.cbm.matrices import covariance_factor, invert, largest_eigen, scatter_of
from ccbm.cbm.shares import pool_exactly
from ccbm.cbm.statistics import ClassMemory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import TINY, Floats, Integers, row_blocks, unit_length
from ccbm.core.parallel import core_count
from ccbm.settings import DEFAULT_UNKNOWN_SHARE

_BELOW_ANY_COSINE = -2.0
_WIDENING = 1.0
_MOST_DIRECTIONS = 64
_NO_LENGTH = 1e-3  # Less is what rounding leaves.
_HELD_OUT_SHARE = 0.25
_QUANTILES = (np.arange(50) + 0.5) / 50
# Few photos show few of the ways in which a class can look, so the threshold gives way by this over
# the root of their number.
_SMALL_CLASS_MARGIN = 1.0
_USUAL_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)


class Whitener(NamedTuple):
    """Measures a vector's whitened length from a few `axes` (R x D, orthonormal), and the `scales` along them.

    In all other directions it takes the one scale `rest`.
    """

    axes: Floats
    scales: Floats
    rest: float


@dataclass(frozen=True)
class Novelty:
    """An image's familiarity is its highest cosine with a class mean of `memory`, after centring and whitening.

    The covariance says which images were learned, so it stays out of all that is exported: an image is whitened only
    where the classes differ, and along a few directions that many images share.

    Below `threshold` an image is unknown. `held_out` samples the familiarity of known images, for later tasks to set
    their threshold by. Only those two are stored, so the way in which the rest is derived is part of the format.
    """

    memory: ClassMemory
    threshold: float
    held_out: Floats

    @cached_property
    def centre(self) -> Floats:
        # The only class's mean is the centre, and has no direction from it.
        return self.memory.centre if len(self.memory.means) > 1 else np.zeros_like(self.memory.centre)

    @cached_property
    def whitening(self) -> Floats:
        """The D x D matrix that whitens the within-class covariance. It must not be exported."""
        return invert(covariance_factor(self.memory.shrunk_within(_WIDENING)))

    @cached_property
    def _prototype_rows(self) -> Floats:
        """The C x D rows that give a centred image's whitened product with each mean, over that mean's length.

        The length is the exact mean's. With that of the blur, a small class's own images would seem strange.
        """
        means = self.memory.sharp_means
        exact = means - means.mean(axis=0) if len(means) > 1 else means
        lengths = np.linalg.norm(exact @ self.whitening, axis=1, keepdims=True)
        whitened = (self.memory.blurred_means - self.centre) @ self.whitening
        rows: Floats = whitened @ self.whitening.T / np.where(lengths > _NO_LENGTH, lengths, np.inf)
        return rows

    @cached_property
    def whitener(self) -> Whitener:
        """Whitens where the classes differ or vary most. The other scale keeps images' mean whitened length."""
        scatter = self.memory.scatter.astype(np.float32)
        sizes, directions = largest_eigen(scatter, _MOST_DIRECTIONS)
        usual = float(np.trace(scatter)) / max(self.memory.degrees_of_freedom, 1)
        rows = np.vstack([unit_length(self._prototype_rows), directions[is_shared(sizes, usual)]])
        basis = unit_length(principal_weights(rows, min(rows.shape)) @ rows)
        basis = np.linalg.qr(basis.T)[0].T
        variances, turn = np.linalg.eigh(basis @ self.memory.shrunk_within(_WIDENING) @ basis.T)
        axes = turn.T @ basis
        offsets = self.memory.means - self.centre
        spread = self.memory.within() + scatter_of(offsets) / len(offsets)
        along = ((axes @ spread) * axes).sum(axis=1)
        whitened = ((spread @ self.whitening) * self.whitening).sum() - (along / variances).sum()
        plain = np.trace(spread) - along.sum()
        rest = np.sqrt(max(whitened, 0) / plain) if plain > _NO_LENGTH**2 else 0
        return Whitener(axes.astype(np.float32), (variances**-0.5).astype(np.float32), float(rest))

    @cached_property
    def prototypes(self) -> Floats:
        """The rows that turn an image's R coordinates along the whitener's axes into its C products with the means."""
        return self._prototype_rows @ self.whitener.axes.T

    def familiarity(self, features: Floats, unlearned: Integers | None = None) -> Floats:
        """Return N images' familiarity. With `unlearned`, it is as if each image's class there were not known."""
        axes, scales, rest = self.whitener
        offsets = unit_length(features) - self.centre
        along = offsets @ axes.T
        squares = np.square(along) @ (scales**2 - rest**2) + rest**2 * np.square(offsets).sum(axis=1)
        along /= np.sqrt(np.maximum(squares, TINY))[:, None]
        highest = []
        for block in row_blocks(len(along), len(self.prototypes)):
            cosines = along[block] @ self.prototypes.T
            if unlearned is not None:
                np.put_along_axis(cosines, unlearned[block, None], -1, axis=1)
            highest.append(cosines.max(axis=1))
        return np.concatenate(highest)

    def marking(self, share: float) -> "Novelty":
        """Return the detector that marks at most about this `share` of known images."""
        changed = copy(self)  # It keeps what is derived already.
        vars(changed)["threshold"] = _threshold(self.held_out, share)
        return changed


def _threshold(held_out: Floats, share: float) -> float:
    return float(np.quantile(held_out, share)) if len(held_out) and share else _BELOW_ANY_COSINE


def build_novelty(memory: ClassMemory, held_out: Floats) -> Novelty:
    """Return the detector whose threshold marks the default share of the `held_out` familiarities."""
    return Novelty(memory, _threshold(held_out, DEFAULT_UNKNOWN_SHARE), held_out)


def fit_novelty(memory: ClassMemory, images: EmbeddedImages, classes: int, earlier: Novelty | None) -> Novelty:
    """Fit the detector for `memory`, whose last `classes` are new. They are the first labels of `images`.

    Photos often come in bursts of one scene, so a random held-out photo has a twin among the rest and looks too
    familiar. So each class's photos are ordered along the direction in which they vary most, and the first quarter
    and then the last quarter are held out together.
    """
    images = EmbeddedImages(images.features, images.labels)[images.labels < classes]
    first = len(memory.counts) - classes
    counts = memory.counts[first:]
    features = unit_length(images.features)
    position = np.empty(len(images))
    for label in np.flatnonzero(counts).tolist():
        members = images.labels == label
        places = principal_weights(features[members] - memory.means[first + label], 1).sum(axis=0)
        position[members] = (places.argsort().argsort() + 0.5) / counts[label]
    earlier_scatter = np.zeros_like(memory.scatter)
    if earlier and len(images):  # This is the earlier memory's own scatter, at a fraction of the work.
        earlier_scatter = memory.scatter - memory.residual + earlier.memory.residual
        earlier_scatter -= scatter_of(memory.directions[first:])
    familiarity = np.full(len(images), np.nan)

    def hold_out(end: NDArray[np.bool_]) -> Floats:
        rest = _with_only(memory, earlier_scatter, images[~end], classes)
        return build_novelty(rest, np.empty(0)).familiarity(features[end])

    ends = [end for end in (position <= _HELD_OUT_SHARE, position >= 1 - _HELD_OUT_SHARE) if end.any()]
    with ThreadPoolExecutor(core_count()) as pool:
        for end, values in zip(ends, pool.map(hold_out, ends), strict=True):
            familiarity[end] = values
    samples = [] if earlier is None else [earlier.held_out]
    for label, count in enumerate(counts):
        class_values = familiarity[(images.labels == label) & ~np.isnan(familiarity)]
        if len(class_values):
            samples.append(np.quantile(class_values, _QUANTILES) * (1 - _SMALL_CLASS_MARGIN / np.sqrt(count)))
    return build_novelty(memory, np.concatenate([np.empty(0), *samples]).astype(np.float32))


def _with_only(memory: ClassMemory, earlier_scatter: Floats, images: EmbeddedImages, classes: int) -> ClassMemory:
    """Return the memory as if its last `classes` had seen only these images, with all scatter pooled."""
    first = len(memory.counts) - classes
    own = pool_exactly(images, classes)
    counts = np.concatenate([memory.counts[:first], own.counts])
    means = np.concatenate([memory.means[:first], np.where(own.counts[:, None], own.means, memory.means[first:])])
    scatter = earlier_scatter + own.residual
    return ClassMemory(counts, means, memory.directions[:, :0], scatter, retired_freedom=memory.retired_freedom)


@dataclass(frozen=True)
class UnknownSetting:
    """What one value of `share` under `[unknown]` does to held-out images.

    Attributes:
        share: The share of known images that the threshold is set to mark as unknown.
        marked: The percentage of the held-out images that it does mark.
        caught: The percentage that it would mark if their class had never been learned. None with only one class.
        in_use: Whether this is the project's setting.
    """

    share: float
    marked: float
    caught: float | None
    in_use: bool


def try_shares(novelty: Novelty, images: EmbeddedImages, share_in_use: float) -> list[UnknownSetting]:
    """Try the usual shares on held-out images. Each image's own class in turn stands in for one never learned."""
    known = novelty.familiarity(images.features)
    unlearned = novelty.familiarity(images.features, images.labels)
    settings = []
    for share in sorted({*_USUAL_SHARES, share_in_use}):
        threshold = _threshold(novelty.held_out, share)
        marked = 100 * float((known < threshold).mean())
        caught = 100 * float((unlearned < threshold).mean()) if len(novelty.prototypes) > 1 else None
        settings.append(UnknownSetting(share, marked, caught, in_use=share == share_in_use))
    return settings
