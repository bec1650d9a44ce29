"""Let a class's images choose among phrases that nobody assigned to it."""

from collections import Counter

import numpy as np

from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.qualifiers import colours, family
from ccbm.core.arrays import TINY, Floats

_COLOURS = "red orange yellow green blue purple pink brown black white grey beige turquoise".split()  # noqa: SIM905
_LEAST_SCORE = 0.5  # In standard deviations over the phrases.
_COLOUR_MARGIN = 1.0  # In standard deviations over the colours.


def standardise(values: Floats) -> Floats:
    scores: Floats = (values - values.mean()) / max(float(values.std()), TINY)
    return scores


def visibility_scores(evidence: Evidence, label: int, texts: Floats) -> Floats:
    """How far a class's images show each of K phrases: more than other phrases, and than other classes do."""
    strength = standardise(texts @ evidence.centroids[label])
    contrast = evidence.contrast(label)
    return strength if contrast is None else (strength + standardise(texts @ contrast)) / 2


def rank(evidence: Evidence, label: int, phrases: list[str], scores: Floats) -> list[str]:
    """The phrases that can be true of a class, best score first.

    An encoder scores "a green carton" high for any carton. So a phrase may only name colours that
    the class has, and of rivals that differ in colour or count only the best is taken.
    """
    contrast = evidence.contrast(label)
    above_others = np.ones(len(phrases), bool) if contrast is None else evidence.embed_text(phrases) @ contrast > 0
    palette = standardise(
        visibility_scores(evidence, label, evidence.embed_text([f"{name} colour" for name in _COLOURS]))
    )
    behind = dict(zip(_COLOURS, palette.max() - palette, strict=True))
    doubts = np.array([max((behind[colour] for colour in colours(phrase)), default=0) for phrase in phrases])
    best: dict[str, str] = {}
    for index in np.argsort(doubts - scores, kind="stable"):
        if above_others[index] and scores[index] > _LEAST_SCORE and doubts[index] <= _COLOUR_MARGIN:
            best.setdefault(family(phrases[index]), phrases[index])
    return list(best.values())


def limit_per_noun(ranked: list[str], most: int) -> list[str]:
    """At most `most` phrases that end in one noun. The noun lifts them all, whatever is said of it."""
    seen: Counter[str] = Counter()
    kept = []
    for phrase in ranked:
        noun = phrase.split()[-1].removesuffix("s")
        seen[noun] += 1
        if seen[noun] <= most:
            kept.append(phrase)
    return kept


def confirm(evidence: Evidence, offers: dict[str, list[str]], others: list[str], most: int) -> dict[str, list[str]]:
    """Of the phrases offered to each class, those that its images show. `others` are also there to compare with."""
    phrases = list(dict.fromkeys([*(phrase for own in offers.values() for phrase in own), *others]))
    texts = evidence.embed_text(phrases)
    confirmed = {}
    for label, name in enumerate(evidence.classes):
        offered = np.isin(phrases, offers.get(name, []))
        confirmed[name] = rank(
            evidence, label, phrases, np.where(offered, visibility_scores(evidence, label, texts), 0)
        )[:most]
    return confirmed
