"""Where a class's concepts hardly tell it from a look-alike, look for phrases that do."""

from collections.abc import Callable, Iterable

import numpy as np

from ccbm.conceptbank.evidence import Embed, Evidence
from ccbm.conceptbank.separation import Separation
from ccbm.core.arrays import Floats, unit_length
from ccbm.core.gaps import best_gap, nearest_rivals

# From each confused class's look-alikes to phrases that may be true of it, the likeliest first.
Suggest = Callable[[dict[str, list[str]]], dict[str, list[str]]]

_FEWEST_PHOTOS = 3  # With fewer, what differs is the photos and not the classes.
_PRIOR_IMAGES = 100
_CLEAR_GAP = 4.0  # Between two classes' means, in standard deviations.
_LEAST_GAIN = 1.5  # What a phrase must add to that, in standard deviations.
_MOST_ADDED = 3


def find_contrasts(evidence: Evidence, owned: dict[str, list[str]], suggest: Suggest) -> dict[str, list[str]]:
    """Return, for each class that is confused with another, the suggested phrases that its photos show more."""
    counts = np.bincount(evidence.labels)
    labels = np.flatnonzero(counts >= _FEWEST_PHOTOS).tolist()
    if not labels:
        return {}
    covariance = _within_covariance(evidence)
    confusions = _find_confusions(evidence, covariance, owned, labels)
    if not confusions:
        return {}
    suggestions = suggest({name: list(offsets) for name, offsets in confusions.items()})
    chosen = {
        name: choose_contrasts(
            evidence.embed_text, covariance, owned[name], suggestions.get(name, []), offsets.values()
        )
        for name, offsets in confusions.items()
    }
    return {name: phrases for name, phrases in chosen.items() if phrases}


def _within_covariance(evidence: Evidence) -> Floats:
    offsets = unit_length(evidence.embeddings) - evidence.centroids[evidence.labels]
    scatter, freedom = offsets.T @ offsets, len(offsets) - len(evidence.classes)
    prior = _PRIOR_IMAGES * (np.trace(scatter) + 1e-6) / freedom / len(scatter)
    covariance: Floats = (scatter + prior * np.eye(len(scatter), dtype=np.float32)) / (freedom + _PRIOR_IMAGES)
    return covariance


def _find_confusions(
    evidence: Evidence, covariance: Floats, owned: dict[str, list[str]], labels: list[int]
) -> dict[str, dict[str, Floats]]:
    """Map each confused class to its look-alikes, and those to the class's centroid minus theirs."""
    centroids = np.concatenate([evidence.centroids, *evidence.earlier_centroids])
    names, confusions = [*evidence.classes, *evidence.centroid_names], dict[str, dict[str, Floats]]()
    for label, rival, _ in nearest_rivals(centroids, covariance, labels):
        if phrases := owned[names[label]]:
            texts, offset = evidence.embed_text(phrases), centroids[label] - centroids[rival]
            if best_gap(texts @ offset, texts @ covariance @ texts.T) < _CLEAR_GAP:
                confusions.setdefault(names[label], {})[names[rival]] = offset
    return confusions


def choose_contrasts(
    embed: Embed, covariance: Floats, owned: list[str], suggested: list[str], offsets: Iterable[Floats]
) -> list[str]:
    """Choose the `suggested` phrases that add most to a class's own against any look-alike, as a stepwise discriminant.

    `offsets` are the class's centroid minus each look-alike's, and `covariance` is that within a class.
    """
    phrases = list(dict.fromkeys([*owned, *suggested]))
    texts = embed(phrases)
    separations = [Separation(texts, offset, covariance) for offset in offsets]
    # A phrase that only corrects another's score is no reason.
    shown_more = np.array([separation.gains() > _LEAST_GAIN for separation in separations])
    taken, pending = list[int](), list(range(len(owned)))
    for _ in range(_MOST_ADDED):
        for separation in separations:
            for index in pending:
                separation.take(index)
        gains = np.where(shown_more, [separation.gains() for separation in separations], 0).max(axis=0)
        if gains.max() < _LEAST_GAIN:
            break
        pending = [int(gains.argmax())]
        taken += pending
    return [phrases[index] for index in taken]
