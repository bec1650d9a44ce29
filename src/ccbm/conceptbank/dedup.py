"""Merge phrases that say the same, within a task and against earlier tasks."""

import sys
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ccbm.arrays import Floats
from ccbm.conceptbank.closeness import Closeness
from ccbm.conceptbank.qualifiers import qualifiers
from ccbm.names import phrase_key


@dataclass(frozen=True)
class Merge:
    into: str
    closeness: float
    earlier: bool


def neighbours(queries: Floats, vectors: Floats, least: float) -> list[dict[int, float]]:
    """For each query, the rows of `vectors` whose inner product with it exceeds `least`."""
    if sys.platform == "darwin":  # FAISS and torch bring rival OpenMP libraries there, and crash.
        return neighbours_by_product(queries, vectors, least)
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    limits, products, rows = index.range_search(queries, least)
    spans = pairwise(limits)
    return [dict(zip(rows[a:b].tolist(), products[a:b].tolist(), strict=True)) for a, b in spans]


def neighbours_by_product(queries: Floats, vectors: Floats, least: float) -> list[dict[int, float]]:
    products = (vectors @ query for query in queries)
    return [{int(row): float(found[row]) for row in np.flatnonzero(found > least)} for found in products]


def find_merges(phrases: list[str], earlier: list[str], closeness: Closeness, cutoff: float) -> dict[str, Merge]:
    """The phrases that give way, and to which. An earlier task's phrase stays, else the more general.

    A phrase only merges into one that stays, so no chain of near matches joins unlike phrases.
    """
    if not phrases:
        return {}
    vectors = closeness.vectors([*earlier, *phrases])
    own = vectors[len(earlier) :]
    near = neighbours(own, vectors, cutoff + closeness.offset)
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
