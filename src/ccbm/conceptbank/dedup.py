"""Merge phrases that say the same, within a task and against earlier tasks. FAISS finds the close pairs."""

import logging
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ccbm.conceptbank.filters import Closeness
from ccbm.conceptbank.phrases import qualifiers
from ccbm.core.arrays import Floats, Integers
from ccbm.core.gpus import GpuTrials, find_driver, first_line
from ccbm.core.names import phrase_key

log = logging.getLogger(__name__)

_EXACT_UP_TO = 20_000**2  # Pairs. So many take a few seconds.
_PRODUCTS_AT_ONCE = 2**24
_INDEXED_AT_ONCE = 4096
_SAMPLED_QUERIES = 2000
_MAX_SAMPLED_PAIRS = 10_000
_RECALL = 0.997
_FEWEST_VISITS = 4

GPU_NEIGHBOURS = 128
_TRIAL_SECONDS = 120
# Where the driver has cards and FAISS counts none, that is how it reports an old driver.
_TRIAL = f"""
import sys, faiss, numpy
if not faiss.get_num_gpus():
    sys.exit("CUDA driver version is insufficient")
vectors = numpy.eye({2 * GPU_NEIGHBOURS}, dtype="float32")
index = faiss.index_cpu_to_gpus_list(faiss.IndexFlatIP(len(vectors)), gpus=[int(sys.argv[1])])
index.add(vectors)
if index.search(vectors, {GPU_NEIGHBOURS})[1][:, 0].tolist() != list(range(len(vectors))):
    sys.exit("it finds wrong neighbours")
"""


@dataclass(frozen=True)
class Merge:
    """The phrase that another is merged `into`, their `closeness`, and whether it is of an `earlier` task."""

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


class Pairs(NamedTuple):
    """Pairs of a query and a vector, by their positions, with their inner `products`."""

    queries: Integers
    rows: Integers
    products: Floats


def close_pairs(vectors: Floats, min_product: float, start: int = 0) -> Pairs:
    """Find the pairs of a query and a vector whose inner product exceeds `min_product`.

    The queries are the vectors from `start` on, and count from there.
    All vectors must have one length. Past `_EXACT_UP_TO`, the CPU misses a few pairs in a thousand.
    """
    queries = vectors[start:]
    if sys.platform == "darwin":  # FAISS and torch bring rival OpenMP libraries there, and crash.
        return search_by_product(queries, vectors, min_product)
    card = gpu_trials().first_usable()
    if card:
        try:
            return _search_on_gpu(queries, vectors, min_product, card.index)
        except RuntimeError as error:  # Most often, the encoder has the memory.
            log.warning("FAISS failed on %s (%s). Going on on the CPU.", card.name, first_line(error))
    if len(queries) * len(vectors) <= _EXACT_UP_TO:
        return _search_exact(queries, vectors, min_product)
    return _search_by_cells(vectors, min_product, start)


def search_by_product(queries: Floats, vectors: Floats, min_product: float) -> Pairs:
    """Find the close pairs without FAISS, by matrix products."""
    blocks = []
    step = max(_PRODUCTS_AT_ONCE // len(vectors), 1)
    for start in range(0, len(queries), step):
        products = (queries[start : start + step] @ vectors.T).ravel()
        positions = np.flatnonzero(products > min_product)
        blocks.append(Pairs(start + positions // len(vectors), positions % len(vectors), products[positions]))
    return _concatenate(blocks)


def _concatenate(blocks: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*blocks, strict=True)))


def _search_exact(queries: Floats, vectors: Floats, min_product: float) -> Pairs:
    import faiss

    blocks = []
    for start in range(0, len(vectors), _INDEXED_AT_ONCE):  # An index holds a copy of its vectors.
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors[start : start + _INDEXED_AT_ONCE])
        limits, products, rows = index.range_search(queries, min_product)
        counts = (limits[1:] - limits[:-1]).astype(np.int64)
        blocks.append(Pairs(np.repeat(np.arange(len(queries)), counts), start + rows, products))
    return _concatenate(blocks)


def _search_on_gpu(queries: Floats, vectors: Floats, min_product: float, device: int) -> Pairs:
    """Search the nearest neighbours on a GPU, whose index has no range search.

    The queries that may have more neighbours than it gives go to the CPU.
    """
    import faiss

    index = faiss.index_cpu_to_gpus_list(faiss.IndexFlatIP(vectors.shape[1]), gpus=[device])
    index.add(vectors)
    products, rows = index.search(queries, GPU_NEIGHBOURS)
    crowded = products[:, -1] > min_product
    close = (products > min_product) & ~crowded[:, None]
    cpu_pairs = _search_exact(queries[crowded], vectors, min_product)
    gpu_pairs = Pairs(np.nonzero(close)[0], rows[close], products[close])
    return _concatenate([gpu_pairs, cpu_pairs._replace(queries=np.flatnonzero(crowded)[cpu_pairs.queries])])


def _search_by_cells(vectors: Floats, min_product: float, start: int) -> Pairs:
    """Cut the vectors into k-means cells, and compare each with the members of its nearest cells only.

    A pair is found if either side visits the other, which takes a tenth of the cells that one side alone would need.
    FAISS's own inverted index visits one query at a time, which is several times slower than one product a cell.
    """
    import faiss

    cell_count = round(2 * len(vectors) ** 0.5)
    kmeans = faiss.Kmeans(
        vectors.shape[1], cell_count, niter=4, spherical=True, min_points_per_centroid=1, max_points_per_centroid=24
    )
    kmeans.train(vectors)
    visited = _estimate_visits(vectors, min_product, start, np.asarray(kmeans.centroids))
    visits = kmeans.index.search(vectors, visited)[1]
    blocks = []
    for members, visitors in zip(
        _group_positions(visits[:, 0], cell_count), _group_positions(visits.ravel(), cell_count), strict=True
    ):
        if len(members):
            cell_pairs = search_by_product(vectors[visitors // visited], vectors[members], min_product)
            guests = visitors[cell_pairs.queries] // visited
            hosts = members[cell_pairs.rows]
            blocks += [Pairs(guests, hosts, cell_pairs.products), Pairs(hosts, guests, cell_pairs.products)]
    queries, rows, products = _concatenate(blocks)
    unique = np.unique(queries * len(vectors) + rows, return_index=True)[1]
    unique = unique[queries[unique] >= start]
    return Pairs(queries[unique] - start, rows[unique], products[unique])


def _estimate_visits(vectors: Floats, min_product: float, start: int, centres: Floats) -> int:
    """Estimate how many cells find `_RECALL` of the pairs, from an exact search for a sample of the queries."""
    generator = np.random.default_rng(0)
    sample = start + generator.permutation(len(vectors) - start)[:_SAMPLED_QUERIES]
    exact_pairs = search_by_product(vectors[sample], vectors, min_product)
    pairs = np.stack([sample[exact_pairs.queries], exact_pairs.rows], axis=1)
    pairs = generator.permutation(pairs[pairs[:, 0] != pairs[:, 1]])[:_MAX_SAMPLED_PAIRS]
    if not len(pairs):
        return max(len(centres) // 16, _FEWEST_VISITS)
    first = vectors[pairs[:, 0]] @ centres.T
    second = vectors[pairs[:, 1]] @ centres.T
    ranks = np.minimum(_rank_partners_cell(first, second), _rank_partners_cell(second, first))
    return max(int(np.quantile(ranks, _RECALL, method="higher")) + 1, _FEWEST_VISITS)


def _rank_partners_cell(own: Floats, partners: Floats) -> Integers:
    """Count the cells that each of N vectors visits before its partner's. Both arrays are products with the centres."""
    to_partners_cell = np.take_along_axis(own, partners.argmax(axis=1)[:, None], axis=1)
    ranks: Integers = (own > to_partners_cell).sum(axis=1)
    return ranks


def _group_positions(labels: Integers, count: int) -> list[Integers]:
    """List the positions of each label."""
    return list(np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1]))


@cache
def gpu_trials() -> GpuTrials:
    """Return the trials of the GPUs on which FAISS might search."""
    import faiss

    return GpuTrials("FAISS", find_driver() if hasattr(faiss, "StandardGpuResources") else None, _search_apart)


def _search_apart(index: int) -> None:
    """Search in a process of its own, since FAISS aborts the process in which a kernel fails."""
    command = [sys.executable, "-P", "-c", _TRIAL, str(index)]
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise RuntimeError(f"no answer in {_TRIAL_SECONDS} s") from error
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(last_line.rpartition("details: ")[2] or f"exit status {process.returncode}")
