"""Spread answers to like classes and like phrases, by Gaussian process classification over all their pairs.

The log odds f of class c having phrase k have the prior mean `features[c, k] @ _PRIOR_WEIGHTS`. Their covariance is a
sum of products of a kernel over classes and one over phrases, so it is applied to a C x K array and never formed.
The posterior's mode is found by Newton's method (Rasmussen and Williams 2006, algorithm 3.1).
"""

from dataclasses import dataclass

import numpy as np

from ccbm.core.arrays import TINY, Floats, Integers, sigmoid, unit_length
from ccbm.core.names import phrase_key

# Of the features: a constant, how far the encoder sees like phrases in the class, and whether its bank has the phrase.
# The last has a wide prior, so that the answers soon show how far the bank can be trusted.
_PRIOR_WEIGHTS = np.array([-2.0, 0.8, 2.0], np.float32)
_WEIGHT_VARIANCES = np.array([1.0, 0.1, 2.0], np.float32)
# Variances in log odds, of what holds for all classes, for like classes and for one class.
_LIKE_PHRASES = (0.7, 1.0, 0.3)
_SAME_PHRASE = (1.0, 3.0, 0.0)
_CLASS_FALLOFF = 1.5
_NEWTON_STEPS = 5
_LEAST_CURVATURE = 0.05  # Keeps Newton's steps short where a pair is nearly certain.


@dataclass(frozen=True)
class Beliefs:
    """The C x K log odds that each class has each phrase, before the answers and after them."""

    prior: Floats
    posterior: Floats

    @property
    def probabilities(self) -> Floats:
        return sigmoid(self.posterior)


def infer_beliefs(
    centroids: Floats, phrases: list[str], texts: Floats, proposed: Floats, yes: Floats, weights: Floats
) -> Beliefs:
    """Infer the beliefs of C classes, by their mean embeddings, about K phrases with their text embeddings.

    The rest are C x K: whether a class's bank `proposed` a phrase, the share of answers that say `yes`, and the
    `weights` of those answers, 0 where there is none.
    """
    covariance = _Covariance(centroids, phrases, texts, proposed)
    prior = covariance.features @ _PRIOR_WEIGHTS
    log_odds = prior
    for _ in range(_NEWTON_STEPS if weights.any() else 0):
        chances = sigmoid(log_odds)
        curvature = weights * np.maximum(chances * (1 - chances), _LEAST_CURVATURE)
        pull = curvature * (log_odds - prior) + weights * (yes - chances)
        log_odds = prior + covariance(pull - _solve_observed(covariance, curvature, covariance(pull)))
    return Beliefs(prior, log_odds)


def _solve_observed(covariance: "_Covariance", curvature: Floats, values: Floats) -> Floats:
    """Apply `(covariance + 1 / curvature)^-1` to `values` on the pairs that have answers, by conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg

    observed = curvature > 0
    roots = np.sqrt(curvature[observed])

    def spread(vector: Floats) -> Floats:
        full = np.zeros(curvature.shape, np.float32)
        full[observed] = roots * vector
        return full

    system = LinearOperator(
        (len(roots), len(roots)), lambda vector: vector + roots * covariance(spread(vector))[observed], dtype=float
    )
    return spread(cg(system, roots * values[observed], rtol=1e-5, maxiter=300)[0])


class _Covariance:
    """Multiplies a C x K array by the prior covariance of the log odds."""

    def __init__(self, centroids: Floats, phrases: list[str], texts: Floats, proposed: Floats) -> None:
        from scipy.sparse import csr_array

        offsets = centroids - centroids.mean(axis=0)
        self._texts = unit_length(texts - texts.mean(axis=0))
        groups = _group_by_attribute(phrases)
        self._groups = csr_array((np.ones(len(phrases), np.float32), (np.arange(len(phrases)), groups)))
        seen = _standardise_rows(offsets @ texts.T)
        seen_in_group = _standardise_rows((seen @ self._groups / np.bincount(groups))[:, groups])
        self.features = np.stack([np.ones_like(seen), seen_in_group, proposed], axis=-1).astype(np.float32)
        # Classes are alike by their images, and by what the encoder reads in them.
        cosines = (part @ part.T for part in map(unit_length, (offsets, seen)))
        likeness = np.mean([np.exp(_CLASS_FALLOFF * (cosine - 1)) for cosine in cosines], axis=0)
        self._like_phrases, self._same_phrase = (
            (shared + alike * likeness + alone * np.eye(len(likeness))).astype(np.float32)
            for shared, alike, alone in (_LIKE_PHRASES, _SAME_PHRASE)
        )

    def __call__(self, values: Floats) -> Floats:
        by_text, by_attribute = values @ self._texts @ self._texts.T, values @ self._groups @ self._groups.T
        by_features = self.features @ (_WEIGHT_VARIANCES * np.tensordot(values, self.features))
        product: Floats = self._like_phrases @ (by_text + by_attribute) / 2 + self._same_phrase @ values + by_features
        return product


def _group_by_attribute(phrases: list[str]) -> Integers:
    """Give one number to the phrases that say the same of different things: a red cap, red letters."""
    groups: dict[str, int] = {}
    attributes = (key.rpartition(" ")[0] or key for key in map(phrase_key, phrases))
    return np.array([groups.setdefault(attribute, len(groups)) for attribute in attributes])


def _standardise_rows(values: Floats) -> Floats:
    centred = values - values.mean(axis=1, keepdims=True)
    scores: Floats = centred / np.maximum(centred.std(axis=1, keepdims=True), TINY**0.5)
    return scores
