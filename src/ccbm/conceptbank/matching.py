"""Let a class's images choose among phrases that nobody assigned to it."""

from collections import Counter

import numpy as np

from ccbm.arrays import TINY, Floats
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.qualifiers import colours, family

_COLOURS = "red orange yellow green blue purple pink brown black white grey beige turquoise".split()  # noqa: SIM905
_COLOUR_MARGIN = 1.0  # In standard deviations over the colours.


def standardised(values: Floats) -> Floats:
    scores: Floats = (values - values.mean()) / max(float(values.std()), TINY)
    return scores


def shown(evidence: Evidence, label: int, texts: Floats) -> Floats:
    """How far a class's images show each of K phrases: more than other phrases, and than other classes do."""
    strength = standardised(texts @ evidence.centroids[label])
    contrast = evidence.contrast(label)
    return strength if contrast is None else (strength + standardised(texts @ contrast)) / 2


def rank(evidence: Evidence, label: int, phrases: list[str], scores: Floats) -> list[str]:
    """The phrases that can be true of a class, best score first.

    An encoder scores "a green carton" high for any carton. So a phrase may only name colours that
    the class has, and of rivals that differ in colour or count only the best is taken.
    """
    contrast = evidence.contrast(label)
    above_others = np.ones(len(phrases), bool) if contrast is None else evidence.embed_text(phrases) @ contrast > 0
    palette = standardised(shown(evidence, label, evidence.embed_text([f"{name} colour" for name in _COLOURS])))
    own = {name for name, score in zip(_COLOURS, palette, strict=True) if score >= palette.max() - _COLOUR_MARGIN}
    best: dict[str, str] = {}
    for index in np.argsort(-scores, kind="stable"):
        if above_others[index] and scores[index] > 0 and colours(phrases[index]) <= own:
            best.setdefault(family(phrases[index]), phrases[index])
    return list(best.values())


def varied(ranked: list[str], most: int) -> list[str]:
    """At most `most` phrases that end in one noun. The noun lifts them all, whatever is said of it."""
    seen: Counter[str] = Counter()
    kept = []
    for phrase in ranked:
        noun = phrase.split()[-1].removesuffix("s")
        seen[noun] += 1
        if seen[noun] <= most:
            kept.append(phrase)
    return kept


def assign(evidence: Evidence, phrases: list[str], most: int) -> dict[str, list[str]]:
    """Give each class the phrases of a plain list that its images show."""
    texts = evidence.embed_text(phrases)
    return {
        name: rank(evidence, label, phrases, shown(evidence, label, texts))[:most]
        for label, name in enumerate(evidence.classes)
    }
