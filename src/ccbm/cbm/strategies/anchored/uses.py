"""Which concepts each class may give as reasons, and whether as words or as taught."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.edits import apply_edits
from ccbm.cbm.model import Classifier
from ccbm.cbm.training_task import FitOptions, Owned
from ccbm.core.arrays import Integers


class Use(NamedTuple):
    """A class's use of a phrase. It is `taught` only if an answer about the phrase covers that very class."""

    text: str
    taught: bool


class Uses(NamedTuple):
    """All that the classes may use, in their order: class `labels[i]` has `uses[i]`. A person added the `required`."""

    labels: Integers
    uses: list[Use]
    required: NDArray[np.bool_]


def kept_concepts(model: Classifier) -> Owned:
    """List the concepts that each class kept. It chooses among these from then on, so its reasons stay familiar."""
    bottleneck = model.bottleneck
    return {
        name: {bottleneck.concepts[index]: bottleneck.basis(index) for index in np.flatnonzero(marks).tolist()}
        for name, marks in zip(model.head.classes, model.head.owned, strict=True)
    }


def choose_uses(owned: Owned, options: FitOptions, were_covered: bool) -> Uses:
    """Apply the answers, and then the edits, to what the classes have `owned`.

    `were_covered` says that they got their taught concepts under this rule, and not from other classes' answers.
    """
    teaching, lists, covered = options.teaching, {}, {}
    for name, bases in owned.items():
        answered = teaching.covered.get(name, set())
        purged = [
            text
            for text, basis in bases.items()
            if basis == "photos" and text not in answered and (were_covered or text not in teaching.photo_targets)
        ]
        chosen = teaching.owned.get(name, list(bases))
        if purged and name in teaching.owned:  # They still confirm their concepts, so nothing unconfirmed joins these.
            chosen = [*purged, *(text for text in chosen if text in answered)]
        lists[name], covered[name] = chosen, {*answered, *purged}
    ownership = apply_edits(lists, options.edits)
    pairs = [(label, name, text) for label, (name, texts) in enumerate(ownership.owned.items()) for text in texts]
    return Uses(
        np.array([label for label, _, _ in pairs], np.int64),
        [Use(text, text in covered[name]) for _, name, text in pairs],
        np.array([text in ownership.required[name] for _, name, text in pairs], bool),
    )
