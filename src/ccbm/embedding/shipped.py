"""Text embeddings that come with the package, so that no machine has to embed the built-in vocabulary.

A file is named by its model's cache key, so other weights never meet it. Each number is stored as one of 256 steps
between its dimension's extremes, which keeps every cosine with the exact embedding above `LEAST_COSINE`.
"""

import io
from functools import cache
from pathlib import Path

import numpy as np

from ccbm.core.arrays import TINY, Floats
from ccbm.core.files import write_bytes

FOLDER = Path(__file__).parent / "vocabulary"
LEAST_COSINE = 0.9999


@cache
def shipped_embeddings(model_key: str) -> dict[str, Floats]:
    """Return the model's embeddings by their texts, none of which it cuts short. Most models have none."""
    if not (path := FOLDER / f"{model_key}.npz").exists():
        return {}
    with np.load(path, allow_pickle=False) as file:
        return dict(zip(file["texts"].tolist(), file["lows"] + file["steps"] * file["codes"], strict=True))


def write_shipped(model_key: str, texts: list[str], vectors: Floats) -> Path:
    """Store the N x D embeddings of N texts."""
    lows, steps = vectors.min(axis=0), np.maximum(np.ptp(vectors, axis=0), TINY) / 255
    codes, buffer = np.rint((vectors - lows) / steps).astype(np.uint8), io.BytesIO()
    np.savez_compressed(buffer, texts=np.array(texts), lows=lows, steps=steps, codes=codes)
    write_bytes(path := FOLDER / f"{model_key}.npz", buffer.getvalue())
    return path
