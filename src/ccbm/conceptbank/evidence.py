"""What the choice of a task's concepts rests on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ccbm.core.arrays import Floats, Integers, class_means, unit_length
from ccbm.embedding.patches import Patches

Embed = Callable[[Sequence[str]], Floats]


@dataclass(frozen=True)
class Evidence:
    """A task's N training images, the text models, and what earlier tasks left.

    `embeddings` (N x E) are the encoder's; `features` (N x D) a separate backbone's, if there is one.
    `embed_text` is the encoder's text tower and `embed_sentence` the sentence model.
    `cut_short` picks the phrases of which the encoder reads only the start.
    `load_patches` gives the patches of a label's sample of photos. Data given as embeddings has none.
    """

    classes: list[str]
    labels: Integers
    embeddings: Floats
    embed_text: Embed
    embed_sentence: Embed
    cut_short: Callable[[Sequence[str]], list[str]] = lambda phrases: []
    features: Floats | None = None
    load_patches: Callable[[int], Patches] | None = None
    earlier_classes: list[str] = field(default_factory=list)
    earlier_concepts: list[str] = field(default_factory=list)
    earlier_centroids: list[Floats] = field(default_factory=list)
    banned: list[str] = field(default_factory=list)

    @cached_property
    def centroids(self) -> Floats:
        """Each class's mean unit embedding, C x E. Its product with a phrase is the mean activation."""
        return class_means(unit_length(self.embeddings), self.labels, len(self.classes))

    def directions(self, label: int) -> list[Floats]:
        """Return a class's centroid and, unless it is the only class so far, that less the mean of the others'."""
        own = self.centroids[label]
        others = np.concatenate([*self.earlier_centroids, np.delete(self.centroids, label, axis=0)])
        return [own, own - others.mean(axis=0)] if len(others) else [own]


def find_nearest_classes(classes: Sequence[str], centroids: Floats, count: int = 2) -> dict[str, list[str]]:
    """Return each class's `count` nearest other classes, nearest first, by the cosine of `centroids` (classes x D).

    This needs no model. For the pairs that a trained one does confuse, see `cbm.evaluation.confusions`.
    """
    directions = unit_length(centroids)
    neighbours = {}
    for name, direction in zip(classes, directions, strict=True):
        nearest = np.argsort(-(directions @ direction), kind="stable")[: count + 1]
        neighbours[name] = [classes[label] for label in nearest if classes[label] != name][:count]
    return neighbours
