"""Tell images of classes that were never learned."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccbm.cbm.statistics import PRIOR_IMAGES, ClassMemory, add_ridge, covariance_factor, invert
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, Integers, row_blocks, unit_length
from ccbm.settings import DEFAULT_UNKNOWN_SHARE

_BELOW_ANY_COSINE = -2.0
_WIDENING = 1.0
_HELD_OUT_SHARE = 0.25
_QUANTILES = (np.arange(50) + 0.5) / 50
# Few photos show few of the ways in which a class can look, so the threshold gives way by this over
# the root of their number.
_SMALL_CLASS_MARGIN = 1.0


@dataclass(frozen=True)
class Novelty:
    """An image's familiarity is its highest cosine with a class mean of `memory`, after centring and whitening.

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
        """D x D. Any rotation of it gives the same cosines."""
        return invert(covariance_factor(add_ridge(self.memory.within(PRIOR_IMAGES), _WIDENING)))

    @cached_property
    def prototypes(self) -> Floats:
        """The whitened class means at unit length, C x D."""
        return unit_length((self.memory.means - self.centre) @ self.whitening)

    def whiten(self, features: Floats) -> Floats:
        """Return N x D features as unit vectors that can be compared with `prototypes`."""
        return unit_length((unit_length(features) - self.centre) @ self.whitening)

    def familiarity(self, features: Floats, unlearned: Integers | None = None) -> Floats:
        """Return N images' familiarity. With `unlearned`, it is as if each image's class there were not known."""
        whitened, highest = self.whiten(features), []
        for block in row_blocks(len(whitened), len(self.prototypes)):
            cosines = whitened[block] @ self.prototypes.T
            if unlearned is not None:
                np.put_along_axis(cosines, unlearned[block, None], -1, axis=1)
            highest.append(cosines.max(axis=1))
        return np.concatenate(highest)

    def marking(self, share: float) -> "Novelty":
        """Return the detector that marks at most about this `share` of known images."""
        changed = copy(self)  # It keeps what is derived already, or was stored by format 1.
        vars(changed)["threshold"] = _threshold(self.held_out, share)
        return changed


def _threshold(held_out: Floats, share: float) -> float:
    return float(np.quantile(held_out, share)) if len(held_out) and share else _BELOW_ANY_COSINE


def build_novelty(memory: ClassMemory, held_out: Floats) -> Novelty:
    return Novelty(memory, _threshold(held_out, DEFAULT_UNKNOWN_SHARE), held_out)


def fit_novelty(memory: ClassMemory, images: EmbeddedImages, classes: int, earlier: Novelty | None) -> Novelty:
    """Fit the detector for `memory`, whose last `classes` are new. They are the first labels of `images`.

    Photos often come in bursts of one scene, so a random held-out photo has a twin among the rest and looks too
    familiar. So each class's photos are ordered along the direction in which they vary most, and the first quarter
    and then the last quarter are held out together.
    """
    images, first = images[images.labels < classes], len(memory.counts) - classes
    counts, features = memory.counts[first:], unit_length(images.features)
    position = np.empty(len(images))
    for label, direction in enumerate(memory.directions[first:, 0]):
        members = images.labels == label
        position[members] = ((features[members] @ direction).argsort().argsort() + 0.5) / counts[label]
    familiarity = np.full(len(images), np.nan)
    for end in (position <= _HELD_OUT_SHARE, position >= 1 - _HELD_OUT_SHARE):
        if end.any():
            rest = _leave_out(memory, features[end], first + images.labels[end])
            familiarity[end] = build_novelty(rest, np.empty(0)).familiarity(features[end])
    samples = [] if earlier is None else [earlier.held_out]
    for label, count in enumerate(counts):
        class_values = familiarity[(images.labels == label) & ~np.isnan(familiarity)]
        if len(class_values):
            samples.append(np.quantile(class_values, _QUANTILES) * (1 - _SMALL_CLASS_MARGIN / np.sqrt(count)))
    return build_novelty(memory, np.concatenate([np.empty(0), *samples]).astype(np.float32))


def _leave_out(memory: ClassMemory, features: Floats, labels: Integers) -> ClassMemory:
    """Return the memory as if these images had not been seen, with all scatter pooled. Each class must keep one."""
    counts, means = memory.counts - np.bincount(labels, minlength=len(memory.counts)), memory.means.copy()
    offsets, touched = features - means[labels], np.unique(labels)
    shifts = np.stack([-offsets[labels == label].sum(axis=0) / int(counts[label]) for label in touched])
    means[touched] += shifts
    scatter = memory.scatter - offsets.T @ offsets - (counts[touched] * shifts.T) @ shifts
    return ClassMemory(counts, means, memory.directions[:, :0], scatter, retired_freedom=memory.retired_freedom)


_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class UnknownSetting:
    """At this `share`, so many percent of known images are `marked`, and would be `caught` if their class were new."""

    share: float
    marked: float
    caught: float | None
    in_use: bool


def try_shares(novelty: Novelty, images: EmbeddedImages, share_in_use: float) -> list[UnknownSetting]:
    """Try the usual shares on held-out images. Each image's own class in turn stands in for one never learned."""
    known, unlearned = novelty.familiarity(images.features), novelty.familiarity(images.features, images.labels)
    return [
        UnknownSetting(
            share,
            100 * float((known < threshold).mean()),
            100 * float((unlearned < threshold).mean()) if len(novelty.prototypes) > 1 else None,
            share == share_in_use,
        )
        for share in sorted({*_SHARES, share_in_use})
        for threshold in [novelty.marking(share).threshold]
    ]
