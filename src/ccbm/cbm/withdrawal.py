"""Take images out of the class statistics again, as when their labels were wrong."""

from dataclasses import replace

import numpy as np

from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, unit_length


def withdraw_images(memory: ClassMemory, images: EmbeddedImages) -> ClassMemory:
    """Return the memory as if it had never seen `images`, which carry its labels. A class may be left with none.

    Counts, means and the total scatter are exact. So are a class's own directions while they span its images.
    """
    counts, means, directions = memory.counts.copy(), memory.means.copy(), memory.directions.copy()
    residual, cross_scatter = memory.residual, memory.cross_scatter
    encoder_means = None if memory.encoder_means is None else memory.encoder_means.copy()
    for label in np.unique(images.labels):
        members, count, old = images[images.labels == label], int(counts[label]), memory.directions[label]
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
    centre, left = vectors.mean(axis=0), count - len(vectors)
    shift = (centre - mean) * (len(vectors) / left if left else 0)
    return mean - shift, np.vstack([vectors - centre, shift * (count * left / len(vectors)) ** 0.5])


def _remaining_directions(directions: Floats, lost: Floats) -> Floats:
    """Return as many principal directions of the scatter of `directions` less that of the `lost` rows."""
    basis = np.linalg.qr(np.vstack([directions, lost]).T.astype(np.float64))[0]
    kept, gone = directions @ basis, lost @ basis
    values, vectors = np.linalg.eigh(kept.T @ kept - gone.T @ gone)
    strongest = (basis @ vectors * np.sqrt(np.maximum(values, 0))).T[::-1][: len(directions)]
    padded: Floats = np.pad(strongest, ((0, len(directions) - len(strongest)), (0, 0)))
    return padded
