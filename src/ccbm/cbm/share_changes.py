"""Change a task's share of the statistics after the fact, when its images may be gone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ccbm.cbm.hiding import FEWEST_PHOTOS, count_directions, mix_principal
from ccbm.cbm.matrices import scatter_of
from ccbm.cbm.shares import (
    Share,
    count_pooled,
    join_vectors,
    mean_vectors,
    split_difference,
    spread_rest,
    summarise,
    unmix,
)
from ccbm.cbm.statistics import DIRECTIONS, ClassMemory, own_directions
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import TINY, Floats, Integers

_ROUNDING = 1e-4  # Of a matrix's largest eigenvalue.
_SAME_MEAN = 1e-6


def share_between(before: ClassMemory | None, after: ClassMemory, labels: Iterable[int] = ()) -> Share:
    """Return what turned one memory into the next, which has the same classes and perhaps more.

    It has a row for each class that is new or changed, or among `labels`.
    """
    if before is None:
        return Share(after.counts, _sums(after), after.directions, after.residual, after.cross_scatter, [], {})
    known = len(before.counts)
    moved = np.abs(after.means[:known] - before.means).max(axis=1) > _SAME_MEAN
    differs = (after.counts[:known] != before.counts) | (moved & (before.counts > 0))
    changed = sorted({*np.flatnonzero(differs).tolist(), *(label for label in labels if 0 <= label < known)})
    labels = [*range(known, len(after.counts)), *changed]
    new = len(labels) - len(changed)
    counts = after.counts[labels]
    sums = _sums(after)[labels]
    counts[new:] -= before.counts[changed]
    sums[new:] -= _sums(before)[changed]
    directions = after.directions[labels]
    lost = {}
    for row, label in enumerate(changed, start=new):
        gained, lost[row] = split_difference(after.directions[label], before.directions[label])
        directions[row] = own_directions(gained)
    cross_scatter = None
    if after.cross_scatter is not None and before.cross_scatter is not None:
        cross_scatter = after.cross_scatter - before.cross_scatter
    return Share(counts, sums, directions, after.residual - before.residual, cross_scatter, changed, lost)


def _sums(memory: ClassMemory) -> Floats:
    sums: Floats = mean_vectors(memory).astype(np.float64) * memory.counts[:, None]
    return sums


def blur_of_sums(memory: ClassMemory, has_moves: bool) -> Floats:
    """Return noise for each class's sum. It starts with that in the models, lest the two be averaged.

    A photo that was moved shows in two classes, so that takes a second blur.
    """
    blurred = memory
    for _ in range(1 + has_moves):
        encoder_means = None if memory.encoder_means is None else blurred.blurred_encoder_means
        blurred = replace(memory, means=blurred.blurred_means, encoder_means=encoder_means)
    noise: Floats = (mean_vectors(blurred) - mean_vectors(memory)) * memory.counts[:, None]
    return noise


def share_labels(share: Share, classes: int) -> list[int]:
    """Return the label that each of a share's rows has in a model of so many `classes`."""
    new = len(share.counts) - len(share.known_labels)
    return [*range(classes - new, classes), *share.known_labels]


def add_to_means(share: Share, rows: Integers | Sequence[int], vectors: Floats, count: int = 0) -> Share:
    """Add each of some `vectors` to the sum in one of the `rows`, and `count` to its count."""
    counts = share.counts.copy()
    sums = share.sums.copy()
    np.add.at(counts, np.array(rows, np.int64), count)
    np.add.at(sums, np.array(rows, np.int64), vectors)
    return replace(share, counts=counts, sums=sums)


def empty_rows(share: Share, rows: Sequence[int]) -> Share:
    """Take all that some classes gain out of a share, but for their part in its pooled directions."""
    counts = share.counts.copy()
    sums = share.sums.copy()
    directions = share.directions.copy()
    for array in (counts, sums, directions):
        array[list(rows)] = 0
    lost = {row: own for row, own in share.lost_directions.items() if row not in rows}
    return replace(_with_scatter(share, directions, share.residual), counts=counts, sums=sums, lost_directions=lost)


def flatten_pool(share: Share, kept: float) -> Share:
    """Leave of a share's pooled scatter only its size, times `kept`."""
    return _with_scatter(share, share.directions, spread_rest(share.residual[:0], kept * np.trace(share.residual)))


def with_scatter_of(share: Share, earlier: ClassMemory | None, images: EmbeddedImages) -> Share:
    """Give a share the scatter of other images, whose labels count along its rows."""
    own = summarise(earlier, images, len(share.counts) - len(share.known_labels), share.known_labels)
    return replace(own, counts=share.counts, sums=share.sums)


def unmix_images(share: Share, images: EmbeddedImages, means: Floats, is_exact: bool) -> Share:
    """Take images out of a share's scatter, as far as can be told. Their labels and `means` count along its rows."""
    most_share = 1 if is_exact else 1 / FEWEST_PHOTOS
    offsets = join_vectors(images)[:, : means.shape[1]] - means[images.labels]
    directions = share.directions.copy()
    for row in np.unique(images.labels):
        members = images.labels == row
        directions[row], offsets[members] = unmix(directions[row], offsets[members], most_share)
    pooled, rest = _split_pool(share.residual)
    pooled, left = unmix(pooled, offsets, most_share)
    total = np.square(pooled).sum() + rest - np.square(left).sum()
    return _with_scatter(share, directions, spread_rest(pooled, total))


def mix_exact(share: Share) -> Share:
    """Cut the exact scatter that formats 1 to 4 kept down to as many directions as `summarise` gives.

    The classes' own mixes stand for half of it, and those of the pool for the rest.
    """
    counts = np.maximum(share.counts, 0)
    total = _total_scatter(share)
    size = max(float(np.trace(total)), TINY)
    usual = size / max(np.maximum(counts - 1, 0).sum(), 1)
    directions = np.zeros_like(share.directions)
    for row, count in enumerate(counts.tolist()):
        mixed = mix_principal(share.directions[row], min(count_directions(count), DIRECTIONS), usual)
        directions[row, : len(mixed)] = mixed * np.sqrt(0.5)
    rest = max(size - float(np.square(directions).sum()), 0)
    pooled = mix_principal(_split_pool(total)[0], count_pooled(counts), usual) * np.sqrt(rest / size)
    return replace(_with_scatter(share, directions, spread_rest(pooled, rest)), lost_directions={})


def _split_pool(residual: Floats) -> tuple[Floats, float]:
    """Return a pooled scatter's directions, the strongest first, and the variance that is spread over all."""
    values, vectors = np.linalg.eigh(residual)
    floor = max(float(values[0]), 0)
    kept = np.flatnonzero(values - floor > _ROUNDING * abs(values[-1]))[::-1]
    return (vectors[:, kept] * np.sqrt(values[kept] - floor)).T, floor * len(values)


def _total_scatter(share: Share) -> Floats:
    lost: Iterable[Floats] = map(scatter_of, share.lost_directions.values())
    total: Floats = share.residual + scatter_of(share.directions) - sum(lost)
    return total


def _with_scatter(share: Share, directions: Floats, residual: Floats) -> Share:
    """Give a share other directions. Any embeddings go on following its features as they did."""
    changed = replace(share, directions=directions, residual=residual.astype(np.float32))
    if share.cross_scatter is None:
        return changed
    slopes = np.linalg.pinv(_total_scatter(share), rtol=_ROUNDING, hermitian=True) @ share.cross_scatter
    rows = np.concatenate([*directions, _split_pool(residual)[0]])
    return replace(changed, cross_scatter=(scatter_of(rows) @ slopes).astype(np.float32))
