"""Let a class's images choose among phrases that nobody assigned to it."""

from collections import Counter

import numpy as np

from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.qualifiers import BASIC_COLOURS, COLOUR_PHRASES, colours, family
from ccbm.core.arrays import TINY, Floats

_MIN_SCORE = 0.5  # In standard deviations over the phrases.
_COLOUR_MARGIN = 1.0  # In standard deviations over the colours.


def standardise(values: Floats) -> Floats:
    scores: Floats = (values - values.mean()) / max(float(values.std()), TINY)
    return scores


def visibility_scores(evidence: Evidence, label: int, texts: Floats) -> Floats:
    """Score how far a class's images show each of K phrases: more than other phrases, and than other classes do."""
    strength = standardise(texts @ evidence.centroids[label])
    contrast = evidence.contrast(label)
    return strength if contrast is None else (strength + standardise(texts @ contrast)) / 2


def rank_phrases(evidence: Evidence, label: int, phrases: list[str], scores: Floats) -> list[str]:
    """Return the phrases that can be true of a class, best score first.

    An encoder scores "a green carton" high for any carton. So a phrase may only name colours that
    the class has, and of rivals that differ in colour or count only the best is taken.
    """
    contrast = evidence.contrast(label)
    above_others = np.ones(len(phrases), bool) if contrast is None else evidence.embed_text(phrases) @ contrast > 0
    colour_scores = standardise(visibility_scores(evidence, label, evidence.embed_text(COLOUR_PHRASES)))
    colour_gaps = dict(zip(BASIC_COLOURS, colour_scores.max() - colour_scores, strict=True))
    colour_penalties = np.array(
        [max((colour_gaps[colour] for colour in colours(phrase)), default=0) for phrase in phrases]
    )
    best_by_family: dict[str, str] = {}
    for index in np.argsort(colour_penalties - scores, kind="stable"):
        if above_others[index] and scores[index] > _MIN_SCORE and colour_penalties[index] <= _COLOUR_MARGIN:
            best_by_family.setdefault(family(phrases[index]), phrases[index])
    return list(best_by_family.values())


def limit_per_noun(ranked: list[str], max_per_noun: int) -> list[str]:
    """Keep at most `max_per_noun` phrases that end in one noun. The noun lifts them all, whatever is said of it."""
    noun_counts: Counter[str] = Counter()
    kept = []
    for phrase in ranked:
        noun = phrase.split()[-1].removesuffix("s")
        noun_counts[noun] += 1
        if noun_counts[noun] <= max_per_noun:
            kept.append(phrase)
    return kept


def rank_offers(evidence: Evidence, offers: dict[str, list[str]], other_phrases: list[str]) -> dict[str, list[str]]:
    """Rank the phrases offered to each class that its images show. `other_phrases` are there to compare with."""
    phrases = list(
        dict.fromkeys([*(phrase for class_offers in offers.values() for phrase in class_offers), *other_phrases])
    )
    texts = evidence.embed_text(phrases)
    confirmed: dict[str, list[str]] = {name: [] for name in evidence.classes}
    for label, name in enumerate(evidence.classes):
        if name not in offers:
            continue
        offered = np.isin(phrases, offers[name])
        confirmed[name] = rank_phrases(
            evidence, label, phrases, np.where(offered, visibility_scores(evidence, label, texts), 0)
        )
    return confirmed
