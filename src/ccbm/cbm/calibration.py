"""Temperature scaling without old images: each task adds its validation loss to a stored curve."""

import numpy as np
from numpy.typing import NDArray

from ccbm.core.arrays import Floats, Integers, row_blocks

TEMPERATURES = np.geomspace(0.25, 4, 81)
# Earlier tasks were measured among fewer classes, with a head that has since been refitted.
_FADING = 0.7


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    result: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def add_losses(earlier: NDArray[np.float64] | None, logits: Floats, labels: Integers) -> NDArray[np.float64]:
    """Add N x C validation logits to the curve of cross-entropy against temperature.

    One imaginary mistake, spread over the images' runners-up, keeps a small and flawless validation
    set from asking for certainty.
    """
    losses = np.zeros(len(TEMPERATURES)) if earlier is None else _FADING * earlier
    if not len(labels) or logits.shape[1] == 1:
        return losses
    for block in row_blocks(len(logits), 4 * logits.shape[1]):  # Four copies of a block are alive at once.
        own = logits[block].astype(np.float64)
        truth = labels[block]
        rows = np.arange(len(truth))
        rivals = np.where(np.arange(own.shape[1]) == truth[:, None], -np.inf, own).argmax(axis=1)
        for index, temperature in enumerate(TEMPERATURES):
            log_probabilities = log_softmax(own / temperature)
            losses[index] -= log_probabilities[rows, truth].sum() + log_probabilities[rows, rivals].sum() / len(labels)
    return losses


def best_temperature(losses: NDArray[np.float64]) -> float:
    """Return the temperature at which the curve of `add_losses` is lowest, or 1 if it has seen no image."""
    return float(TEMPERATURES[losses.argmin()]) if losses.any() else 1.0
