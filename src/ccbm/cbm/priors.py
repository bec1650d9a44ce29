"""What a class's name and concepts say about its mean, while it has few photos or none.

If the score of a text t tells a class from the rest, then under a shared covariance S the class's mean lies along S t.
All that follows works where S is the identity, in which that direction is the class's *word direction*.
"""

from dataclasses import replace

import numpy as np

from ccbm.cbm.memory import PRIOR_IMAGES, ClassMemory, add_ridge
from ccbm.core.arrays import TINY, Floats, unit_length

_RIDGE = 0.3
_SHARES = (1, 0.5)  # Of the name and the concepts. The photos may have chosen the concepts, which flatters their fit.
_LEAST_FIT = 0.001
_NOISIEST = 3.0  # The most photos that it may take for a mean's signal to equal its noise.
_EQUAL_LENGTHS_PRIOR = 30  # Photos, at which a mean's own length counts as much as the usual one.
_USUAL_LEAD = 3.0  # Of a class along its word direction, in standard deviations. It counts as two classes' evidence.
_KERNEL_RIDGE = 0.1
# A predicted mean is far from the real one, and would lose most of its photos to the look-alikes that have photos.
# So it is drawn towards the centre, where it asks less of them, and its logit gets a head start.
_PREDICTION_GAIN, HEAD_START = 0.6, 1.0


class _WordSpace:
    """The means of the classes that have photos, and all classes' word directions, at unit within-class covariance.

    `descriptions` (C x N x E) are text embeddings: each class's name, and perhaps the mean of its concepts.
    """

    def __init__(self, memory: ClassMemory, descriptions: Floats) -> None:
        self.seen = memory.counts > 0
        self.root = np.linalg.cholesky(add_ridge(memory.within(PRIOR_IMAGES), _RIDGE))
        self.centre = memory.means[self.seen].sum(axis=0) / max(self.seen.sum(), 1)
        self.means = np.linalg.solve(self.root, (memory.means[self.seen] - self.centre).T).T
        kinds = unit_length(descriptions - descriptions.mean(axis=0)).swapaxes(0, 1)
        from_texts = self.root if memory.cross_scatter is None else _ridge_fit(memory).T @ self.root
        # Names that are codes fit no photos, and leave the word to the concepts.
        fits = np.array([self._typical_cosine(texts @ from_texts) + _LEAST_FIT for texts in kinds])
        self.texts = unit_length(np.tensordot(fits * _SHARES[: len(kinds)], kinds, 1))
        self.words = unit_length(self.texts @ from_texts)
        self.leads = (self.means * self.words[self.seen]).sum(axis=1)

    def _typical_cosine(self, directions: Floats) -> float:
        cosines = (unit_length(self.means) * unit_length(directions[self.seen])).sum(axis=1)
        return max(float(np.median(cosines)), 0) if len(cosines) else 0

    def to_features(self, means: Floats) -> Floats:
        features: Floats = (self.centre + means @ self.root.T).astype(np.float32)
        return features


def _ridge_fit(memory: ClassMemory) -> Floats:
    """Return the D x E map from a text embedding to the row of a separate backbone that follows its activations."""
    total = add_ridge(memory.within(PRIOR_IMAGES) + memory.between(), _RIDGE)
    return np.linalg.solve(total, memory.cross_covariance(PRIOR_IMAGES))


def expected_means(memory: ClassMemory, names: Floats) -> Floats:
    """Return the C x D means to learn with, given the C x E embeddings of the `names`. Many photos leave them be.

    A mean of few photos is mostly noise, so it is turned towards its name's direction, and shortened as far as it
    turns. One that does not lie along its name is not turned. Noise also makes lengths unequal, so they are drawn
    towards the usual one. The concepts need no part in this, since the head can weight nothing else.
    """
    if (memory.counts > 0).sum() < 2:
        return memory.means
    space, width = _WordSpace(memory, names[:, None]), memory.means.shape[1]
    counts, words, leads = memory.counts[space.seen], space.words[space.seen], space.leads
    lengths = np.maximum(np.linalg.norm(space.means, axis=1), TINY)
    signal = max(float(np.average(lengths**2 / width - 1 / counts, weights=counts)), 1 / _NOISIEST)
    reliability = counts / (counts + 1 / signal)
    typical = max(float(np.median(leads / lengths)), 0) * lengths
    trust = reliability**1.5
    word_leads = (1 - trust) * np.clip(2 * leads, 0, typical)
    directions = unit_length(trust[:, None] * space.means + word_leads[:, None] * words)
    usual, own = np.exp(np.average(np.log(lengths), weights=counts)), counts / (counts + _EQUAL_LENGTHS_PRIOR)
    shortening = (directions * unit_length(space.means)).sum(axis=1) ** 2 * (reliability / reliability.max()) ** 0.5
    means = memory.means.copy()
    means[space.seen] = space.to_features(directions * (lengths**own * usual ** (1 - own) * shortening)[:, None])
    return means


def predict_missing_means(memory: ClassMemory, descriptions: Floats) -> ClassMemory:
    """Give each class without a photo the mean that its words predict.

    That is the usual lead along its word direction, plus what else the classes with similar words have in common,
    by kernel ridge regression.
    """
    memory = _with_placeholders(memory)
    space, seen = _WordSpace(memory, descriptions), memory.counts > 0
    predicted = np.median([*space.leads, _USUAL_LEAD, _USUAL_LEAD]) * space.words
    if seen.any():
        kernel = np.exp(space.texts @ space.texts[seen].T - 1)
        blend = np.linalg.solve(kernel[seen] + _KERNEL_RIDGE * np.eye(seen.sum()), kernel.T).T
        rest = space.means - predicted[seen]
        predicted += rest.mean(axis=0) + blend @ (rest - rest.mean(axis=0))
    means = np.where(seen[:, None], memory.means, space.to_features(_PREDICTION_GAIN * predicted))
    return replace(memory, means=means)


def _with_placeholders(memory: ClassMemory) -> ClassMemory:
    """Put the classes without a photo at the centre of the others, where they add nothing to any covariance."""
    seen = (memory.counts > 0)[:, None]

    def centre_unseen(means: Floats) -> Floats:
        return np.where(seen, means, (means * seen).sum(axis=0) / np.float32(max(seen.sum(), 1)))

    encoder_means = None if memory.encoder_means is None else centre_unseen(memory.encoder_means)
    return replace(memory, means=centre_unseen(memory.means), encoder_means=encoder_means)
