"""What is remembered of the images: statistics of their unit-length features, class by class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, Integers, append_rows, class_means, growing_zeros, unit_length

DIRECTIONS = 32
# Pretend images that vary in every direction, which steady the covariance of a small task.
PRIOR_IMAGES = 100
FEW_PHOTOS = 10  # Below this, users are told that a class needs more.
# The variance assumed in every direction before any was seen: that of images with cosines near 0.85.
_PRIOR_TRACE = 0.15


@dataclass(frozen=True)
class ClassMemory:
    """The statistics of C classes in D dimensions.

    `directions` (C x 32 x D) are each class's principal directions, scaled so that
    `directions[c].T @ directions[c]` is their share of its scatter. `residual` (D x D) pools the rest.
    With a separate backbone, `encoder_means` (C x E) and the within-class `cross_scatter` (D x E) let a
    concept be fitted to images that are gone. The pooled matrices keep the share of retired classes, which
    `retired_freedom` counts. A class that is known by its name alone has the count 0, and a predicted mean.
    Copy an array before changing it: a memory may share rows with the one that it grew from.
    """

    counts: Integers
    means: Floats
    directions: Floats
    residual: Floats
    encoder_means: Floats | None = None
    cross_scatter: Floats | None = None
    retired_freedom: int = 0

    @cached_property
    def scatter(self) -> Floats:
        """The within-class scatter of all classes, D x D."""
        total: Floats = self.residual.astype(np.float64) + _scatter(self.directions)
        return total

    @property
    def freedoms(self) -> Integers:
        """The degrees of freedom of each class's scatter."""
        return np.maximum(self.counts - 1, 0)

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.freedoms.sum()) + self.retired_freedom

    @property
    def centre(self) -> Floats:
        """The mean with every class weighted alike."""
        centre: Floats = self.means.mean(axis=0)
        return centre

    @property
    def steadied_freedom(self) -> int:
        """The degrees of freedom of `within`, which counts the `PRIOR_IMAGES` too."""
        return self.degrees_of_freedom + PRIOR_IMAGES

    def within(self, prior: float = PRIOR_IMAGES) -> Floats:
        """Return the within-class covariance, as if `prior` more images had been seen that vary in all directions."""
        width = self.means.shape[1]
        trace = (np.trace(self.scatter) + _PRIOR_TRACE) / (self.degrees_of_freedom + 1)
        covariance: Floats = (self.scatter + prior * trace / width * np.eye(width)) / (self.degrees_of_freedom + prior)
        return covariance

    def between(self) -> Floats:
        """Return the covariance of the class means."""
        offsets = (self.means - self.centre).astype(np.float64)
        covariance: Floats = offsets.T @ offsets / len(offsets)
        return covariance

    def shrunk_within(self, ridge: float) -> Floats:
        """Return the within-class covariance, with the share `ridge` of its mean variance added in every direction."""
        return add_ridge(self.within(), ridge)

    def shrunk_total(self, ridge: float) -> Floats:
        """Return the covariance of all classes together, shrunk as in `shrunk_within`."""
        return add_ridge(self.within() + self.between(), ridge)

    def cross_covariance(self) -> Floats:
        """Return the covariance of features with the encoder's embeddings, D x E, weighted as `within` is."""
        assert self.encoder_means is not None
        assert self.cross_scatter is not None
        between = (self.means - self.centre).T @ (self.encoder_means - self.encoder_means.mean(axis=0))
        covariance: Floats = between / len(self.means) + self.cross_scatter / self.steadied_freedom
        return covariance

    @cached_property
    def _residual_root(self) -> Floats:
        return matrix_power(self.residual / max(self.degrees_of_freedom, 1), 0.5)

    def draw_like_training(self, labels: Integers, generator: "np.random.Generator") -> Floats:
        """Draw features for N labels that vary as the training images did, to stand in for those in training.

        A class's covariance is its own principal directions plus the pooled rest.
        """
        scales = np.maximum(self.counts[labels] - 1, 1).astype(np.float32) ** -0.5
        steps = generator.standard_normal((len(labels), 1, self.directions.shape[1]), np.float32)
        features: Floats = self.means[labels] + scales[:, None] * (steps @ self.directions[labels])[:, 0]
        features += generator.standard_normal(features.shape, np.float32) @ self._residual_root
        return features


def update_memory(
    earlier: ClassMemory | None, images: EmbeddedImages, classes: int, known_labels: Sequence[int] = ()
) -> ClassMemory:
    """Append `classes` new classes to the memory. The images' further labels add to the classes `known_labels`."""
    features = unit_length(images.features)
    count = classes + len(known_labels)
    means = class_means(features, images.labels, count)
    offsets = features - means[images.labels]
    directions = growing_zeros((count, DIRECTIONS, features.shape[1]), np.float32)
    for label in range(count):
        directions[label] = _principal_directions(offsets[images.labels == label])
    encoder_means = cross_scatter = None
    if images.embeddings is not None:
        embeddings = unit_length(images.embeddings)
        encoder_means = class_means(embeddings, images.labels, count)
        cross_scatter = offsets.T @ (embeddings - encoder_means[images.labels])
    residual = offsets.T @ offsets - _scatter(directions)
    counts = np.bincount(images.labels, minlength=count)
    added = ClassMemory(counts, means, directions, residual, encoder_means, cross_scatter)
    if earlier is None:
        return added
    if not known_labels:
        return _concatenate(earlier, added)
    first = len(earlier.counts) + classes
    groups = [[label] for label in range(first)]
    for row, label in enumerate(known_labels, start=first):
        groups[label].append(row)
    return regroup_classes(_concatenate(earlier, added), groups)


def regroup_classes(memory: ClassMemory, groups: Sequence[Sequence[int]]) -> ClassMemory:
    """Make one class of each group, just as if their images had come together. A class in no group is retired."""
    firsts = [group[0] for group in groups]
    retired = sorted(set(range(len(memory.counts))).difference(*groups))
    counts = memory.counts[firsts]
    means = memory.means[firsts]
    directions = memory.directions[firsts]
    encoder_means = None if memory.encoder_means is None else memory.encoder_means[firsts]
    residual = memory.residual + _scatter(memory.directions[retired])
    cross_scatter = memory.cross_scatter
    for label, group in enumerate(map(list, groups)):
        if len(group) == 1:
            continue
        sizes = memory.counts[group].astype(np.float32)
        shares = sizes if sizes.any() else np.ones_like(sizes)
        counts[label] = memory.counts[group].sum()
        means[label] = shares @ memory.means[group] / shares.sum()
        gaps = memory.means[group] - means[label]
        rows = np.concatenate([*memory.directions[group], np.sqrt(sizes)[:, None] * gaps])
        directions[label] = _principal_directions(rows)
        residual += _scatter(rows) - _scatter(directions[label])
        if encoder_means is not None and memory.encoder_means is not None and cross_scatter is not None:
            encoder_means[label] = shares @ memory.encoder_means[group] / shares.sum()
            cross_scatter = cross_scatter + (sizes * gaps.T) @ (memory.encoder_means[group] - encoder_means[label])
    freedom = memory.retired_freedom + int(memory.freedoms[retired].sum())
    return ClassMemory(counts, means, directions, residual, encoder_means, cross_scatter, freedom)


def restore_class(memory: ClassMemory, source: ClassMemory, label: int) -> ClassMemory:
    """Append a retired class, from a `source` that had it. Its share leaves the pooled residual again."""
    row = slice(label, label + 1)
    restored = ClassMemory(
        source.counts[row],
        source.means[row],
        source.directions[row],
        -_scatter(source.directions[row]),
        None if source.encoder_means is None else source.encoder_means[row],
        None if source.cross_scatter is None else np.zeros_like(source.cross_scatter),
        -int(source.freedoms[label]),
    )
    return _concatenate(memory, restored)


def withdraw_images(memory: ClassMemory, images: EmbeddedImages) -> ClassMemory:
    """Return the memory as if it had never seen `images`, which carry its labels. A class may be left with none.

    Counts, means and the total scatter are exact. So are a class's own directions while they span its images.
    """
    counts = memory.counts.copy()
    means = memory.means.copy()
    directions = memory.directions.copy()
    residual = memory.residual
    cross_scatter = memory.cross_scatter
    encoder_means = None if memory.encoder_means is None else memory.encoder_means.copy()
    for label in np.unique(images.labels):
        members = images[images.labels == label]
        count = int(counts[label])
        old = memory.directions[label]
        means[label], rows = _split_off(unit_length(members.features), means[label], count)
        directions[label] = _remaining_directions(old, rows)
        residual = residual + old.T @ old - rows.T @ rows - directions[label].T @ directions[label]
        if encoder_means is not None and cross_scatter is not None:
            encoder_means[label], encoder_rows = _split_off(unit_length(members.encoded), encoder_means[label], count)
            cross_scatter = cross_scatter - rows.T @ encoder_rows
        counts[label] -= len(members)
    return replace(
        memory,
        counts=counts,
        means=means,
        directions=directions,
        residual=residual,
        encoder_means=encoder_means,
        cross_scatter=cross_scatter,
    )


def _split_off(vectors: Floats, mean: Floats, count: int) -> tuple[Floats, Floats]:
    """Take M vectors from `count` with this `mean`. Return the rest's mean, and M + 1 rows whose scatter is lost."""
    centre = vectors.mean(axis=0)
    left = count - len(vectors)
    shift = (centre - mean) * (len(vectors) / left if left else 0)
    return mean - shift, np.vstack([vectors - centre, shift * (count * left / len(vectors)) ** 0.5])


def _remaining_directions(directions: Floats, lost: Floats) -> Floats:
    """Return as many principal directions of the scatter of `directions` less that of the `lost` rows."""
    basis = np.linalg.qr(np.vstack([directions, lost]).T.astype(np.float64))[0]
    kept = directions @ basis
    gone = lost @ basis
    values, vectors = np.linalg.eigh(kept.T @ kept - gone.T @ gone)
    strongest = (basis @ vectors * np.sqrt(np.maximum(values, 0))).T[::-1][: len(directions)]
    padded: Floats = np.pad(strongest, ((0, len(directions) - len(strongest)), (0, 0)))
    return padded


def _concatenate(first: ClassMemory, second: ClassMemory) -> ClassMemory:
    encoder_means = cross_scatter = None
    if first.encoder_means is not None and second.encoder_means is not None:
        encoder_means = np.concatenate([first.encoder_means, second.encoder_means])
    if first.cross_scatter is not None and second.cross_scatter is not None:
        cross_scatter = first.cross_scatter + second.cross_scatter
    return ClassMemory(
        np.concatenate([first.counts, second.counts]),
        np.concatenate([first.means, second.means]),
        append_rows(first.directions, second.directions),
        first.residual + second.residual,
        encoder_means,
        cross_scatter,
        first.retired_freedom + second.retired_freedom,
    )


def _scatter(rows: Floats) -> Floats:
    flat = rows.reshape(-1, rows.shape[-1])
    return flat.T @ flat


def _principal_directions(offsets: Floats) -> Floats:
    """Return the strongest directions of N x D centred rows, padded with zeros to `DIRECTIONS`."""
    from scipy.linalg import eigh

    size = min(offsets.shape)
    strongest = (max(size - DIRECTIONS, 0), size - 1)
    if not size:
        directions = offsets
    elif len(offsets) == size:
        directions = eigh(offsets @ offsets.T, subset_by_index=strongest)[1].T[::-1] @ offsets
    else:
        values, vectors = eigh(offsets.T @ offsets, subset_by_index=strongest)
        directions = (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]
    padded: Floats = np.pad(directions, ((0, DIRECTIONS - len(directions)), (0, 0)))
    return padded


def add_ridge(covariance: Floats, share: float) -> Floats:
    """Add `share` of the covariance's mean variance in every direction."""
    width = len(covariance)
    result: Floats = covariance + share * np.trace(covariance) / width * np.eye(width)
    return result


def matrix_power(covariance: Floats, power: float) -> Floats:
    """Raise a symmetric matrix to a power, as float32. Eigenvalues that rounding made negative count as zero."""
    values, vectors = np.linalg.eigh(covariance)
    result: Floats = ((vectors * np.maximum(values, 0) ** power) @ vectors.T).astype(np.float32)
    return result


def covariance_factor(covariance: Floats) -> Floats:
    """Return an F for which `F.T @ F` is the covariance, as float32. Cholesky's takes a tenth of a root's time."""
    try:
        return np.linalg.cholesky(covariance, upper=True).astype(np.float32)
    except np.linalg.LinAlgError:  # Withdrawn photos can leave a difference of scatters short of positive.
        return matrix_power(covariance, 0.5)


def invert(matrix: Floats) -> Floats:
    """Invert a matrix in its own precision. numpy would work in float64, which takes several times as long."""
    from scipy.linalg import inv

    inverse: Floats = inv(matrix)
    return inverse
