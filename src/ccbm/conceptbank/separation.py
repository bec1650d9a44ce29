"""Measure how much a phrase helps to tell a class from the others, given the phrases that the class already has."""

import numpy as np

from ccbm.conceptbank.evidence import Evidence
from ccbm.core.arrays import TINY, Floats, unit_length

_SHRINKAGE = 0.05


def total_covariance(evidence: Evidence) -> Floats:
    """Estimate the E x E covariance of all images so far, from this task's and the earlier tasks' centroids."""
    within = unit_length(evidence.embeddings) - evidence.centroids[evidence.labels]
    centroids = np.concatenate([*evidence.earlier_centroids, evidence.centroids])
    between = centroids - centroids.mean(axis=0)
    covariance: Floats = within.T @ within / len(within) + between.T @ between / len(between)
    return covariance


class Separation:
    """How far a class stands out on each of K phrases, as in a stepwise discriminant.

    `texts` are K x E, and `offset` is the class's centroid minus the mean of all centroids.
    """

    def __init__(self, texts: Floats, offset: Floats, covariance: Floats) -> None:
        products = (texts @ covariance @ texts.T).astype(np.float64)
        spreads = np.sqrt(np.maximum(np.diag(products), TINY))
        self._leads = texts @ offset / spreads
        self._covariance = products / np.outer(spreads, spreads) + _SHRINKAGE * np.eye(len(texts))

    def gains(self) -> Floats:
        """Return the class's lead on each phrase, in standard deviations of what the taken phrases do not explain."""
        gains: Floats = self._leads / np.sqrt(np.maximum(np.diag(self._covariance), TINY))
        return gains

    def take(self, index: int) -> None:
        slopes = self._covariance[index] / self._covariance[index, index]
        self._leads = self._leads - slopes * self._leads[index]
        self._covariance = self._covariance - np.outer(slopes, self._covariance[index])
