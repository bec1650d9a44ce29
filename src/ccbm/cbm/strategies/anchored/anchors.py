"""Decide which concepts get a new row, and the direction to which each new row is tied: its anchor."""

from dataclasses import dataclass

import numpy as np

from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.model import Bottleneck
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses, anchor_rows
from ccbm.cbm.teaching import PhotoTargets
from ccbm.cbm.training_task import FitOptions
from ccbm.core.arrays import Floats, unit_length
from ccbm.onnx_io.contract import Basis

# A row fitted to answers about classes alone could recognise the classes and ignore the attribute, so the words keep
# a share. Answers about photos show the attribute itself, and need less of them.
_WORDS_SHARE: dict[Basis, float] = {"classes": 0.3, "photos": 0.1}
_PHOTO_RIDGE = 1.5  # Times the photos' mean squared length.
_FEWEST_PHOTOS = 2  # With the concept, and without it.
_LEAST_CONTRAST = 0.1  # Between the classes' targets. With less, the answers tell no class from another.
_SAME_ROW = 0.95  # The correlation with its anchor at which an old row will do. The solver may move a row to 0.97.


@dataclass(frozen=True)
class Anchor:
    """A unit `row` in whitened coordinates, and what it was fitted to."""

    row: Floats
    basis: Basis


def new_anchors(
    memory: ClassMemory, space: WhitenedClasses, frozen: Bottleneck, concepts: list[str], options: FitOptions
) -> dict[str, Anchor]:
    """Return the anchors of those `concepts` that have no row in `frozen`, or whose row the answers have outdated."""
    teaching, ids = options.teaching, frozen.latest_ids()
    open_concepts = [text for text in concepts if text not in ids or text in teaching.class_targets]
    anchors = {}
    for text, words in word_anchors(memory, space, open_concepts, options).items():
        old = Anchor(space.whiten_rows(frozen.rows[ids[text]]), frozen.basis(ids[text])) if text in ids else None
        photos = teaching.photo_targets.get(text)
        if photos and min(photos.yes.sum(), (1 - photos.yes).sum()) < _FEWEST_PHOTOS:
            photos = None
        if old and old.basis == "photos":
            # Its photos may be purged, so it stands for them, and only new answers about photos improve on it.
            if not (photos and photos.is_new):
                continue
            anchor = Anchor(unit_length(old.row + _fit_photos(space, photos)), "photos")
        elif photos:
            anchor = _mix_with_words(_fit_photos(space, photos), words.row, "photos")
        elif np.ptp(targets := teaching.class_targets.get(text, np.zeros(1))) >= _LEAST_CONTRAST:
            anchor = _mix_with_words(unit_length((targets - targets.mean()) @ space.means), words.row, "classes")
        else:
            anchor = words
        if old is None or (anchor.basis != "words" and (anchor.basis != old.basis or anchor.row @ old.row < _SAME_ROW)):
            anchors[text] = anchor
    return anchors


def word_anchors(
    memory: ClassMemory, space: WhitenedClasses, concepts: list[str], options: FitOptions
) -> dict[str, Anchor]:
    """Return the anchors of `concepts` as the encoder reads their words."""
    if not concepts:
        return {}
    rows = anchor_rows(memory, space, np.stack([options.texts[text] for text in concepts]))
    return {text: Anchor(row, "words") for text, row in zip(concepts, rows, strict=True)}


def _mix_with_words(taught: Floats, words: Floats, basis: Basis) -> Anchor:
    share = _WORDS_SHARE[basis]
    return Anchor(unit_length((1 - share) * taught + share * words), basis)


def _fit_photos(space: WhitenedClasses, photos: PhotoTargets) -> Floats:
    """Fit a unit row to answers about single photos, by ridge regression in whitened coordinates."""
    inputs = space.place(unit_length(photos.features))
    inputs, targets = inputs - inputs.mean(axis=0), photos.yes - photos.yes.mean()
    ridge = _PHOTO_RIDGE * float(np.square(inputs).sum(axis=1).mean()) + 1e-6
    if len(inputs) < inputs.shape[1]:  # The same row, from the smaller system.
        return unit_length(np.linalg.solve(inputs @ inputs.T + ridge * np.eye(len(inputs)), targets) @ inputs)
    return unit_length(np.linalg.solve(inputs.T @ inputs + ridge * np.eye(inputs.shape[1]), targets @ inputs))
