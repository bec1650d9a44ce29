"""Merge phrases that say the same, within a task and against earlier tasks."""

from dataclasses import dataclass

from ccbm.conceptbank.closeness import Closeness
from ccbm.conceptbank.pairs import close_pairs
from ccbm.conceptbank.qualifiers import qualifiers
from ccbm.core.names import phrase_key


@dataclass(frozen=True)
class Merge:
    into: str
    closeness: float
    earlier: bool


def find_merges(phrases: list[str], earlier: list[str], closeness: Closeness, cutoff: float) -> dict[str, Merge]:
    """The phrases that give way, and to which. An earlier task's phrase stays, else the more general.

    A phrase only merges into one that stays, so no chain of near matches joins unlike phrases.
    """
    if not phrases:
        return {}
    vectors = closeness.vectors([*earlier, *phrases])
    own = vectors[len(earlier) :]
    near: list[dict[int, float]] = [{} for _ in phrases]
    pairs = close_pairs(vectors, cutoff + closeness.offset, len(earlier))
    for query, other, product in zip(*(part.tolist() for part in pairs), strict=True):
        near[query][other] = product
    texts = [*earlier, *phrases]
    # The more general phrase has fewer words, or else lies closer to all the others.
    typical = own @ own.mean(axis=0)
    order = sorted(range(len(phrases)), key=lambda i: (len(phrase_key(phrases[i]).split()), -typical[i]))
    staying = set(range(len(earlier)))
    by_key = {phrase_key(text): row for row, text in enumerate(earlier)}
    merges = {}
    for index in order:
        phrase = phrases[index]
        matches = {
            row: product - closeness.offset
            for row, product in near[index].items()
            if row in staying and qualifiers(texts[row]) == qualifiers(phrase)
        }
        if phrase_key(phrase) in by_key:
            matches = {by_key[phrase_key(phrase)]: 1.0}
        if matches:
            row = max(matches, key=matches.__getitem__)
            merges[phrase] = Merge(texts[row], matches[row], earlier=row < len(earlier))
        else:
            staying.add(len(earlier) + index)
            by_key[phrase_key(phrase)] = len(earlier) + index
    return merges
