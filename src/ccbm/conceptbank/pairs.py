"""Find the pairs of vectors whose inner product exceeds a limit."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ccbm.core.arrays import Floats, Integers

_EXACT_UP_TO = 20_000**2  # Pairs. So many take a few seconds.
_PRODUCTS_AT_ONCE = 2**24
_GPU_NEIGHBOURS = 128
_SAMPLE = 2000
_MOST_SAMPLED_PAIRS = 10_000
_RECALL = 0.997
_FEWEST_PROBES = 4


class Pairs(NamedTuple):
    queries: Integers
    rows: Integers
    products: Floats


def close_pairs(vectors: Floats, least: float, start: int = 0) -> Pairs:
    """The queries are the vectors from `start` on, and count from there.

    All vectors must have one length. Past `_EXACT_UP_TO`, the CPU misses a few pairs in a thousand.
    """
    queries = vectors[start:]
    if sys.platform == "darwin":  # FAISS and torch bring rival OpenMP libraries there, and crash.
        return by_product(queries, vectors, least)
    import faiss

    if faiss.get_num_gpus():
        return _on_gpus(queries, vectors, least)
    if len(queries) * len(vectors) <= _EXACT_UP_TO:
        return _exact(queries, vectors, least)
    return _by_cells(vectors, least, start)


def by_product(queries: Floats, vectors: Floats, least: float) -> Pairs:
    parts, step = [], max(_PRODUCTS_AT_ONCE // len(vectors), 1)
    for start in range(0, len(queries), step):
        products = (queries[start : start + step] @ vectors.T).ravel()
        places = np.flatnonzero(products > least)
        parts.append(Pairs(start + places // len(vectors), places % len(vectors), products[places]))
    return _joined(parts)


def _joined(parts: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _exact(queries: Floats, vectors: Floats, least: float) -> Pairs:
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    limits, products, rows = index.range_search(queries, least)
    counts = (limits[1:] - limits[:-1]).astype(np.int64)
    return Pairs(np.repeat(np.arange(len(queries)), counts), rows, products)


def _on_gpus(queries: Floats, vectors: Floats, least: float) -> Pairs:
    """A GPU index has no range search. The queries that may have more neighbours than it gives go to the CPU."""
    import faiss

    try:
        index = faiss.index_cpu_to_all_gpus(faiss.IndexFlatIP(vectors.shape[1]))
        index.add(vectors)
        products, rows = index.search(queries, _GPU_NEIGHBOURS)
    except RuntimeError:  # Most often, the encoder has the memory.
        return _exact(queries, vectors, least)
    crowded = products[:, -1] > least
    close = (products > least) & ~crowded[:, None]
    rest = _exact(queries[crowded], vectors, least)
    found = Pairs(np.nonzero(close)[0], rows[close], products[close])
    return _joined([found, rest._replace(queries=np.flatnonzero(crowded)[rest.queries])])


def _by_cells(vectors: Floats, least: float, start: int) -> Pairs:
    """Cut the vectors into k-means cells, and compare each with the members of its nearest cells only.

    A pair is found if either side visits the other, which takes a tenth of the cells that one side alone would need.
    FAISS's own inverted index visits one query at a time, which is several times slower than one product a cell.
    """
    import faiss

    count = round(2 * len(vectors) ** 0.5)
    means = faiss.Kmeans(
        vectors.shape[1], count, niter=4, spherical=True, min_points_per_centroid=1, max_points_per_centroid=24
    )
    means.train(vectors)
    probes = _probes_needed(vectors, least, start, np.asarray(means.centroids))
    visits = means.index.search(vectors, probes)[1]
    parts = []
    for members, visitors in zip(_grouped(visits[:, 0], count), _grouped(visits.ravel(), count), strict=True):
        if len(members):
            found = by_product(vectors[visitors // probes], vectors[members], least)
            sides = visitors[found.queries] // probes, members[found.rows]
            parts += [Pairs(*sides, found.products), Pairs(*sides[::-1], found.products)]
    queries, rows, products = _joined(parts)
    once = np.unique(queries * len(vectors) + rows, return_index=True)[1]
    once = once[queries[once] >= start]
    return Pairs(queries[once] - start, rows[once], products[once])


def _probes_needed(vectors: Floats, least: float, start: int, centres: Floats) -> int:
    """How many cells find `_RECALL` of the pairs that an exact search gives for a sample of the queries."""
    random = np.random.default_rng(0)
    sample = start + random.permutation(len(vectors) - start)[:_SAMPLE]
    known = by_product(vectors[sample], vectors, least)
    pairs = np.stack([sample[known.queries], known.rows], axis=1)
    pairs = random.permutation(pairs[pairs[:, 0] != pairs[:, 1]])[:_MOST_SAMPLED_PAIRS]
    if not len(pairs):
        return max(len(centres) // 16, _FEWEST_PROBES)
    sides = [vectors[side] @ centres.T for side in pairs.T]
    ranks = [
        (own > np.take_along_axis(own, other.argmax(axis=1)[:, None], axis=1)).sum(axis=1)
        for own, other in (sides, sides[::-1])
    ]
    return max(int(np.quantile(np.minimum(*ranks), _RECALL, method="higher")) + 1, _FEWEST_PROBES)


def _grouped(labels: Integers, count: int) -> list[Integers]:
    """The positions of each label."""
    return list(np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1]))
