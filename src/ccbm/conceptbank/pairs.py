"""Find the pairs of vectors whose inner product exceeds a limit."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ccbm.arrays import Floats, Integers

_EXACT_UP_TO = 20_000**2  # Pairs. So many take a few seconds.
_PRODUCTS_AT_ONCE = 2**24
_GPU_NEIGHBOURS = 128
_SAMPLE = 2000
_RECALL = 0.996
_FEWEST_PROBES = 4


class Pairs(NamedTuple):
    queries: Integers
    rows: Integers
    products: Floats


def close_pairs(queries: Floats, vectors: Floats, least: float) -> Pairs:
    """All vectors must have one length. Past `_EXACT_UP_TO`, the CPU misses a few pairs in a thousand."""
    if sys.platform == "darwin":  # FAISS and torch bring rival OpenMP libraries there, and crash.
        return by_product(queries, vectors, least)
    import faiss

    if faiss.get_num_gpus():
        return _on_gpus(queries, vectors, least)
    return (_exact if len(queries) * len(vectors) <= _EXACT_UP_TO else _by_cells)(queries, vectors, least)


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


def _by_cells(queries: Floats, vectors: Floats, least: float) -> Pairs:
    """Cut the vectors into k-means cells, and compare each query with its nearest cells only.

    An exact search for a sample of the queries says how many cells that takes. FAISS's own inverted index does the
    same one query at a time, which is several times slower than one matrix product a cell.
    """
    import faiss

    count = round(2 * len(vectors) ** 0.5)
    means = faiss.Kmeans(vectors.shape[1], count, niter=8, min_points_per_centroid=1, max_points_per_centroid=48)
    means.train(vectors)
    cells = means.index.search(vectors, 1)[1][:, 0]
    sample = np.random.default_rng(0).permutation(len(queries))[:_SAMPLE]
    known = by_product(queries[sample], vectors, least)
    ranks = means.index.search(queries[sample], count)[1].argsort(axis=1)[known.queries, cells[known.rows]]
    ranks = ranks[(queries[sample[known.queries]] != vectors[known.rows]).any(axis=1)]  # Itself is too easy to find.
    probes = max(int(np.quantile(ranks, _RECALL, method="higher")) + 1 if len(ranks) else count // 16, _FEWEST_PROBES)
    visits = means.index.search(queries, probes)[1].ravel()
    parts = []
    for members, visitors in zip(_grouped(cells, count), _grouped(visits, count), strict=True):
        if len(members) and len(visitors):
            found = by_product(queries[visitors // probes], vectors[members], least)
            parts.append(Pairs(visitors[found.queries] // probes, members[found.rows], found.products))
    return _joined(parts)


def _grouped(labels: Integers, count: int) -> list[Integers]:
    """The positions of each label."""
    return list(np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1]))
