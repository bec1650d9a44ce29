"""What is remembered of the images: statistics of their unit-length features, class by class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ccbm.arrays import Floats, Integers, class_means, unit_length
from ccbm.cbm.lesson import Embedded

DIRECTIONS = 32
# The variance assumed in every direction before any was seen: that of images with cosines near 0.85.
_PRIOR_TRACE = 0.15


@dataclass(frozen=True)
class ClassMemory:
    """C classes in D dimensions.

    `directions` (C x 32 x D) are each class's principal directions, scaled so that
    `directions[c].T @ directions[c]` is their share of its scatter. `residual` (D x D) pools the rest.
    With a separate backbone, `encoder_means` (C x E) and the within-class `cross_scatter` (D x E) let a
    concept be fitted to images that are gone.
    """

    counts: Integers
    means: Floats
    directions: Floats
    residual: Floats
    encoder_means: Floats | None = None
    cross_scatter: Floats | None = None

    @cached_property
    def scatter(self) -> Floats:
        """The within-class scatter of all classes, D x D."""
        flat = self.directions.reshape(-1, self.means.shape[1])
        total: Floats = self.residual.astype(np.float64) + flat.T @ flat
        return total

    @property
    def freedom(self) -> int:
        return int(self.counts.sum()) - len(self.counts)

    @property
    def centre(self) -> Floats:
        """The mean with every class weighted alike."""
        centre: Floats = self.means.mean(axis=0)
        return centre

    def within(self, prior: float) -> Floats:
        """The within-class covariance, as if `prior` more images had been seen that vary in all directions."""
        width = self.means.shape[1]
        trace = (np.trace(self.scatter) + _PRIOR_TRACE) / (self.freedom + 1)
        covariance: Floats = (self.scatter + prior * trace / width * np.eye(width)) / (self.freedom + prior)
        return covariance

    def between(self) -> Floats:
        """The covariance of the class means."""
        offsets = (self.means - self.centre).astype(np.float64)
        covariance: Floats = offsets.T @ offsets / len(offsets)
        return covariance

    def cross_covariance(self, prior: float) -> Floats:
        """Features against the encoder's embeddings over all images, D x E, weighted as `within` is."""
        assert self.encoder_means is not None
        assert self.cross_scatter is not None
        between = (self.means - self.centre).T @ (self.encoder_means - self.encoder_means.mean(axis=0))
        covariance: Floats = between / len(self.means) + self.cross_scatter / (self.freedom + prior)
        return covariance


def remember(earlier: ClassMemory | None, images: Embedded, classes: int) -> ClassMemory:
    """The memory with a task's classes appended."""
    features = unit_length(images.features)
    means = class_means(features, images.labels, classes)
    offsets = features - means[images.labels]
    directions = np.stack([_principal(offsets[images.labels == label]) for label in range(classes)])
    flat = directions.reshape(-1, features.shape[1])
    counts = np.bincount(images.labels, minlength=classes)
    residual = offsets.T @ offsets - flat.T @ flat
    encoder_means = cross_scatter = None
    if images.embeddings is not None:
        embeddings = unit_length(images.embeddings)
        encoder_means = class_means(embeddings, images.labels, classes)
        cross_scatter = offsets.T @ (embeddings - encoder_means[images.labels])
    if earlier is None:
        return ClassMemory(counts, means, directions, residual, encoder_means, cross_scatter)
    if encoder_means is not None and earlier.encoder_means is not None:
        encoder_means = np.concatenate([earlier.encoder_means, encoder_means])
    if cross_scatter is not None and earlier.cross_scatter is not None:
        cross_scatter = earlier.cross_scatter + cross_scatter
    return ClassMemory(
        np.concatenate([earlier.counts, counts]),
        np.concatenate([earlier.means, means]),
        np.concatenate([earlier.directions, directions]),
        earlier.residual + residual,
        encoder_means,
        cross_scatter,
    )


def _principal(offsets: Floats) -> Floats:
    """The strongest directions of N x D centred rows, padded with zeros to `DIRECTIONS`."""
    if len(offsets) <= offsets.shape[1]:
        _, vectors = np.linalg.eigh(offsets @ offsets.T)
        found = vectors[:, ::-1][:, :DIRECTIONS].T @ offsets
    else:
        values, vectors = np.linalg.eigh(offsets.T @ offsets)
        found = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :DIRECTIONS].T
    padded: Floats = np.pad(found, ((0, DIRECTIONS - len(found)), (0, 0)))
    return padded


def matrix_power(covariance: Floats, power: float) -> Floats:
    """A symmetric matrix to a power, as float32. Eigenvalues that rounding made negative count as zero."""
    values, vectors = np.linalg.eigh(covariance)
    result: Floats = ((vectors * np.maximum(values, 0) ** power) @ vectors.T).astype(np.float32)
    return result


def widened(covariance: Floats, share: float) -> Floats:
    """The covariance plus `share` of its mean variance in every direction."""
    width = len(covariance)
    result: Floats = covariance + share * np.trace(covariance) / width * np.eye(width)
    return result
