"""Text embeddings: shipped with the package, or else cached once per user.

A shipped file is named by its model's cache key, so other weights never meet it. Each number is one of 256 steps
between its dimension's extremes, which keeps every cosine with the exact embedding above `LEAST_COSINE`.
"""

import io
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np

from ccbm.core.arrays import TINY, Floats, unit_length
from ccbm.core.files import digest, write_bytes
from ccbm.core.names import as_words
from ccbm.core.progress import OnProgress, Progress, silent
from ccbm.embedding.vector_cache import VectorCache

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent / "vocabulary"
LEAST_COSINE = 0.9999
_BATCH_SIZE = 32


class TextModel(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def device_name(self) -> str: ...
    def embed_texts(self, texts: Sequence[str]) -> Floats: ...

    def cut_short(self, texts: Sequence[str]) -> list[bool]: ...


def clean_text(phrase: str) -> str:
    """Return a phrase as a model gets it."""
    return as_words(phrase).lower()


class TextEmbedder:
    """A cached function from N phrases to N x D unit vectors. `encoded` counts the cache's misses."""

    def __init__(self, model: TextModel, root: Path, on_progress: OnProgress = silent) -> None:
        self._model = model
        self._cache = VectorCache(root / "texts" / model.key)
        self._on_progress = on_progress
        self._rows: dict[str, Floats] = {}  # A lookup on disk opens every shard, and a user gathers many.
        self.encoded = 0

    def __call__(self, phrases: Sequence[str]) -> Floats:
        rows = self._flagged_vectors(phrases)
        for index in np.flatnonzero(rows[:, -1]).tolist():
            log.warning("%r is too long for the encoder, which reads only its start.", phrases[index])
        return unit_length(rows[:, :-1])

    def cut_short(self, phrases: Sequence[str]) -> list[str]:
        """Return the phrases of which the model reads only the start."""
        return [phrases[index] for index in np.flatnonzero(self._flagged_vectors(phrases)[:, -1]).tolist()]

    def _flagged_vectors(self, phrases: Sequence[str]) -> Floats:
        """Return each phrase's vector, followed by a 1 if it was cut short, so that this is known without the model."""
        texts = list(map(clean_text, phrases))
        rows = self._rows
        unread = {digest(text): text for text in texts if text not in rows}
        if unread:
            shipped = shipped_embeddings(self._model.key)
            rows |= {text: np.append(shipped[text], np.float32(0)) for text in unread.values() if text in shipped}
            rows |= self._read_cache({key: text for key, text in unread.items() if text not in shipped})
        return np.stack([rows[text] for text in texts]) if texts else np.empty((0, 1), np.float32)

    def _read_cache(self, texts: dict[str, str]) -> dict[str, Floats]:
        """Return the rows of texts that are given by their keys."""
        missing = self._cache.missing(list(texts))
        if missing:
            self._encode({key: text for key, text in texts.items() if key in missing})
        return dict(zip(texts.values(), self._cache.get(list(texts)), strict=True))

    def _encode(self, texts: dict[str, str]) -> None:
        keys = list(texts)
        device = self._model.device_name
        self._on_progress(Progress("Embedding phrases", 0, len(keys), "phrases", device))
        with self._cache.writer() as writer:
            for start in range(0, len(keys), _BATCH_SIZE):
                batch = keys[start : start + _BATCH_SIZE]
                batch_texts = [texts[key] for key in batch]
                truncated = np.array(self._model.cut_short(batch_texts), np.float32)[:, None]
                writer.add(batch, np.hstack([self._model.embed_texts(batch_texts), truncated]))
                self.encoded += len(batch)
                self._on_progress(Progress("Embedding phrases", start + len(batch), len(keys), "phrases", device))


@cache
def shipped_embeddings(model_key: str) -> dict[str, Floats]:
    """Return the model's embeddings by their texts, none of which it cuts short. Most models have none."""
    path = FOLDER / f"{model_key}.npz"
    if not path.exists():
        return {}
    with np.load(path, allow_pickle=False) as file:
        return dict(zip(file["texts"].tolist(), file["lows"] + file["steps"] * file["codes"], strict=True))


def write_shipped(model_key: str, texts: list[str], vectors: Floats) -> Path:
    """Store the N x D embeddings of N texts."""
    lows = vectors.min(axis=0)
    steps = np.maximum(np.ptp(vectors, axis=0), TINY) / 255
    codes = np.rint((vectors - lows) / steps).astype(np.uint8)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, texts=np.array(texts), lows=lows, steps=steps, codes=codes)
    path = FOLDER / f"{model_key}.npz"
    write_bytes(path, buffer.getvalue())
    return path
