"""Merge phrases that say the same, within a task and against earlier tasks."""

from collections.abc import Callable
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


def find_merges(
    phrases: list[str],
    earlier: list[str],
    closeness: Closeness,
    cutoff: float,
    may_merge: Callable[[str, str], bool],
) -> dict[str, Merge]:
    """Find the phrases that give way, and to which. An earlier task's phrase stays, else the more general.

    A phrase only merges into one that stays, so no chain of near matches joins unlike phrases.
    `may_merge` is asked about a phrase and the near match that would take its place. Equal words always merge.
    """
    if not phrases:
        return {}
    vectors = closeness.vectors([*earlier, *phrases])
    new_vectors = vectors[len(earlier) :]
    neighbours: list[dict[int, float]] = [{} for _ in phrases]
    pairs = close_pairs(vectors, cutoff + closeness.offset, len(earlier))
    for query, other, product in zip(*(column.tolist() for column in pairs), strict=True):
        neighbours[query][other] = product
    texts = [*earlier, *phrases]
    # The more general phrase has fewer words, or else lies closer to all the others.
    typicality = new_vectors @ new_vectors.mean(axis=0)
    order = sorted(range(len(phrases)), key=lambda i: (len(phrase_key(phrases[i]).split()), -typicality[i]))
    kept_rows = set(range(len(earlier)))
    rows_by_key = {phrase_key(text): row for row, text in enumerate(earlier)}
    merges = {}
    for index in order:
        phrase = phrases[index]
        matches = {
            row: product - closeness.offset
            for row, product in neighbours[index].items()
            if row in kept_rows and qualifiers(texts[row]) == qualifiers(phrase) and may_merge(phrase, texts[row])
        }
        if phrase_key(phrase) in rows_by_key:
            matches = {rows_by_key[phrase_key(phrase)]: 1.0}
        if matches:
            row = max(matches, key=matches.__getitem__)
            merges[phrase] = Merge(texts[row], matches[row], earlier=row < len(earlier))
        else:
            kept_rows.add(len(earlier) + index)
            rows_by_key[phrase_key(phrase)] = len(earlier) + index
    return merges
