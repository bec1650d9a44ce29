"""Judge each training label by a discriminant that has not seen its image."""

from typing import NamedTuple

import numpy as np

from ccbm.cbm.large_arrays import row_blocks
from ccbm.cbm.memory import PRIOR_IMAGES, add_ridge, matrix_power, update_memory
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, Integers, unit_length

_RIDGE = 0.3


class Doubts(NamedTuple):
    """For each of N images, the likeliest other class, and its `leads` over the image's label in log-odds."""

    rivals: Integers
    leads: Floats


def doubt_labels(images: EmbeddedImages, classes: int, remembered: Floats) -> Doubts:
    """Judge the labels of `images`, which count through `classes`. Further classes have the `remembered` means.

    This compares Mahalanobis distances, with the image taken out of its class's mean and out of the covariance in
    closed form. The only image of a class has nothing to be compared with, and is never doubted.
    """
    memory = update_memory(None, images, classes)
    whitening = matrix_power(add_ridge(memory.within(PRIOR_IMAGES), _RIDGE), -0.5)
    means = (np.concatenate([memory.means, remembered]) - memory.centre) @ whitening
    freedom, lengths = memory.degrees_of_freedom + PRIOR_IMAGES, np.square(means).sum(axis=1)
    rivals, leads = [], []
    for block in row_blocks(len(images), max(means.shape)):
        points, labels = (unit_length(images.features[block]) - memory.centre) @ whitening, images.labels[block]
        rows, counts = np.arange(len(labels)), memory.counts[labels]
        offsets, growth = points - means[labels], counts / np.maximum(counts - 1, 1)
        distances = np.square(points).sum(axis=1, keepdims=True) - 2 * points @ means.T + lengths
        along = (points * offsets).sum(axis=1, keepdims=True) - offsets @ means.T
        distances[rows, labels] *= growth**2
        along[rows, labels] *= growth
        # Sherman and Morrison's formula, for the scatter less growth * offset * offset.
        distances += (growth / (freedom - growth * np.square(offsets).sum(axis=1)))[:, None] * along**2
        own = distances[rows, labels]
        distances[rows, labels] = np.inf
        rivals.append(distances.argmin(axis=1))
        leads.append(np.where(counts > 1, (own - distances.min(axis=1)) / 2, -np.inf))
    return Doubts(np.concatenate(rivals), np.concatenate(leads))
