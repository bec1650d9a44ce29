"""LG-CBM's stand-ins for the images of old classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ccbm.cbm.statistics import ClassMemory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, Integers, unit_length

_DRAWS_AT_ONCE = 256


def _encoder_means(memory: ClassMemory) -> Floats:
    return memory.means if memory.encoder_means is None else memory.encoder_means


def pair_classes(memory: ClassMemory, old_names: Floats) -> Integers:
    """Find for each old class the new one whose mean is closest to the text embedding of its name."""
    old = len(old_names)
    nearest: Integers = old + (old_names @ unit_length(_encoder_means(memory)[old:]).T).argmax(axis=1)
    return nearest


class AugmentedImages:
    """Semantic-guided prototype augmentation: a task's images, then each old class's partner's, moved to its mean.

    `images` have unit length and are labelled among all classes. Only positions are held, not the moved copies.
    """

    def __init__(self, images: EmbeddedImages, memory: ClassMemory, partners: Integers) -> None:
        borrowed = [np.flatnonzero(images.labels == partner) for partner in partners]
        self._images = images
        self._memory = memory
        self._rows = np.concatenate([np.arange(len(images)), *borrowed])
        self._labels = np.concatenate([images.labels, np.repeat(np.arange(len(partners)), list(map(len, borrowed)))])

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: Integers) -> EmbeddedImages:
        rows = self._rows[positions]
        labels = self._labels[positions].astype(np.int64)
        sources = self._images.labels[rows]

        def shift(vectors: Floats, means: Floats) -> Floats:
            shifted: Floats = vectors[rows] + (means[labels] - means[sources])
            return shifted

        features = shift(self._images.features, self._memory.means)
        embeddings = self._images.embeddings
        return EmbeddedImages(
            features, labels, None if embeddings is None else shift(embeddings, _encoder_means(self._memory))
        )


@dataclass(frozen=True)
class TrainingData:
    """What a task is learned from: `images`, two of `draws` with each batch, and old classes' `prototypes`."""

    images: AugmentedImages
    draws: Iterator[EmbeddedImages] | None = None
    prototypes: Floats | None = None


def gaussian_pairs(memory: ClassMemory, seed: int) -> Iterator[EmbeddedImages]:
    """Yield two samples at a time without end, from each class in turn.

    With a separate backbone, a sample's embedding is its class's mean.
    """
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(memory.means))
    while True:
        labels = np.resize(order, _DRAWS_AT_ONCE)
        order = np.roll(order, -_DRAWS_AT_ONCE)
        features = memory.draw_like_training(labels, generator)
        drawn = EmbeddedImages(features, labels, None if memory.encoder_means is None else memory.encoder_means[labels])
        yield from (drawn[start : start + 2] for start in range(0, len(labels), 2))
