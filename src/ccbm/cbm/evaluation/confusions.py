"""Which classes a model mistakes for each other, and whether its concepts are to blame."""

from typing import NamedTuple

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.training_task import EmbeddedImages

_FEWEST_MISTAKES = 2
_LEAST_SHARE = 0.1  # Of the two classes' images.


class Confusion(NamedTuple):
    """Two labels, whose `images` include so many `mistakes` of one for the other.

    A classifier of the same statistics that needs no concepts would get the `avoidable` ones right.
    """

    labels: tuple[int, int]
    mistakes: int
    images: int
    avoidable: int

    @property
    def lacks_concepts(self) -> bool:
        return 2 * self.avoidable >= self.mistakes


def find_confusions(checkpoint: Checkpoint, images: EmbeddedImages) -> list[Confusion]:
    """List the pairs that are often confused among held-out `images`, the one with most mistakes first."""
    model = checkpoint.model
    answers, sizes = model.labels(images.features), np.bincount(images.labels, minlength=len(model.head.classes))
    wrong = answers != images.labels
    truths, answers = images.labels[wrong], answers[wrong]
    points, prototypes = model.novelty.whiten(images.features[wrong]), model.novelty.prototypes
    avoidable = (points * (prototypes[truths] - prototypes[answers])).sum(axis=1) > 0
    pairs, rows = np.unique(np.sort(np.stack([truths, answers], axis=1)), axis=0, return_inverse=True)
    mistakes, avoided = np.bincount(rows), np.bincount(rows, avoidable)
    confusions = (
        Confusion((first, second), int(count), int(sizes[first] + sizes[second]), int(right))
        for (first, second), count, right in zip(pairs.tolist(), mistakes, avoided, strict=True)
    )
    frequent = [c for c in confusions if c.mistakes >= max(_FEWEST_MISTAKES, _LEAST_SHARE * c.images)]
    return sorted(frequent, key=lambda confusion: -confusion.mistakes)
