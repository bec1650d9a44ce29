"""Find the close pairs among many phrases, beside all pairs by matrix product.

    python benchmarks/dedup.py [--phrases 100000] [--embeddings FILE.npy]

The phrases are the vocabulary's, alone, reworded and in pairs. A small sentence model embeds them, since the default
encoder would take hours on a CPU. `--embeddings` keeps them between runs, or gives unit vectors of your own.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np
from measuring import verdict

from ccbm.conceptbank.dedup import close_pairs
from ccbm.conceptbank.sources.vocabulary import general_phrases
from ccbm.core.arrays import unit_length

FORMS = ("{}", "has {}", "often {}", "{} in front", "{} with {}", "{} and {}", "{} near {}")
BLOCK = 2048


def embed_phrases(count: int, model: str) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    chance, words, phrases = random.Random(0), list(general_phrases()), {}
    while len(phrases) < count:
        phrases[chance.choice(FORMS).format(*chance.sample(words, 2))] = None
    return unit_length(SentenceTransformer(model).encode(list(phrases), batch_size=256))


def all_pairs(vectors: np.ndarray, least: float) -> set[tuple[int, int]]:
    """Each pair is multiplied once: only the blocks on and above the diagonal."""
    pairs = set()
    for top in range(0, len(vectors), BLOCK):
        for left in range(top, len(vectors), BLOCK):
            products = vectors[top : top + BLOCK] @ vectors[left : left + BLOCK].T
            rows, columns = np.divmod(np.flatnonzero(products > least), products.shape[1])
            pairs.update(zip((top + rows).tolist(), (left + columns).tolist(), strict=True))
    return {pair for pair in pairs if pair[0] < pair[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phrases", type=int, default=100_000)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--embeddings", type=Path)
    parser.add_argument("--least", type=float, default=0.85)
    options = parser.parse_args()
    if options.embeddings and options.embeddings.exists():
        vectors = np.load(options.embeddings)
    else:
        vectors = embed_phrases(options.phrases, options.model)
        if options.embeddings:
            np.save(options.embeddings, vectors)
    start = time.perf_counter()
    exact = all_pairs(vectors, options.least)
    middle = time.perf_counter()
    found = close_pairs(vectors, options.least)
    baseline, ours = middle - start, time.perf_counter() - middle
    print(f"{vectors.shape} with {len(exact)} close pairs: all pairs {baseline:.1f} s, ccbm {ours:.1f} s")
    verdict("Times faster", baseline / ours, least=5)
    pairs = set(zip(found.queries.tolist(), found.rows.tolist(), strict=True))
    verdict("Share of the pairs found", len(exact & pairs) / len(exact), least=0.99)


if __name__ == "__main__":
    main()
