"""Tell images of classes that were never learned."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccbm.cbm.statistics import ClassMemory, covariance_factor, invert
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
_USUAL_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)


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
        """The D x D matrix that whitens the within-class covariance. Any rotation of it gives the same cosines."""
        return invert(covariance_factor(self.memory.shrunk_within(_WIDENING)))

    @cached_property
    def prototypes(self) -> Floats:
        """The whitened class means at unit length, C x D."""
        return unit_length((self.memory.means - self.centre) @ self.whitening)

    def whiten(self, features: Floats) -> Floats:
        """Return N x D features as unit vectors that can be compared with `prototypes`."""
        return unit_length((unit_length(features) - self.centre) @ self.whitening)

    def familiarity(self, features: Floats, unlearned: Integers | None = None) -> Floats:
        """Return N images' familiarity. With `unlearned`, it is as if each image's class there were not known."""
        whitened = self.whiten(features)
        highest = []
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
    """Return the detector whose threshold marks the default share of the `held_out` familiarities."""
    return Novelty(memory, _threshold(held_out, DEFAULT_UNKNOWN_SHARE), held_out)


def fit_novelty(memory: ClassMemory, images: EmbeddedImages, classes: int, earlier: Novelty | None) -> Novelty:
    """Fit the detector for `memory`, whose last `classes` are new. They are the first labels of `images`.

    Photos often come in bursts of one scene, so a random held-out photo has a twin among the rest and looks too
    familiar. So each class's photos are ordered along the direction in which they vary most, and the first quarter
    and then the last quarter are held out together.
    """
    images = images[images.labels < classes]
    first = len(memory.counts) - classes
    counts = memory.counts[first:]
    features = unit_length(images.features)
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
    counts = memory.counts - np.bincount(labels, minlength=len(memory.counts))
    means = memory.means.copy()
    offsets = features - means[labels]
    touched = np.unique(labels)
    shifts = np.stack([-offsets[labels == label].sum(axis=0) / int(counts[label]) for label in touched])
    means[touched] += shifts
    scatter = memory.scatter - offsets.T @ offsets - (counts[touched] * shifts.T) @ shifts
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
