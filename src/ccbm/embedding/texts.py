"""Text embeddings, cached once per user."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ccbm.core.arrays import Floats, unit_length
from ccbm.core.files import digest
from ccbm.core.names import as_words
from ccbm.core.progress import OnProgress, Progress, silent
from ccbm.embedding.vector_cache import VectorCache

log = logging.getLogger(__name__)

_BATCH_SIZE = 32


class TextModel(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def device_name(self) -> str: ...
    def embed_texts(self, texts: Sequence[str]) -> Floats: ...

    def cut_short(self, texts: Sequence[str]) -> list[bool]: ...


class TextEmbedder:
    """A cached function from N phrases to N x D unit vectors. `encoded` counts the cache's misses."""

    def __init__(self, model: TextModel, root: Path, on_progress: OnProgress = silent) -> None:
        self._model = model
        self._cache = VectorCache(root / "texts" / model.key)
        self._on_progress = on_progress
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
        texts = [as_words(phrase).lower() for phrase in phrases]
        keys = [digest(text) for text in texts]
        missing = self._cache.missing(keys)
        if missing:
            self._encode({key: text for key, text in zip(keys, texts, strict=True) if key in missing})
        return self._cache.get(keys)

    def _encode(self, texts: dict[str, str]) -> None:
        keys, device = list(texts), self._model.device_name
        self._on_progress(Progress("Embedding phrases", 0, len(keys), "phrases", device))
        with self._cache.writer() as writer:
            for start in range(0, len(keys), _BATCH_SIZE):
                batch = keys[start : start + _BATCH_SIZE]
                batch_texts = [texts[key] for key in batch]
                truncated = np.array(self._model.cut_short(batch_texts), np.float32)[:, None]
                writer.add(batch, np.hstack([self._model.embed_texts(batch_texts), truncated]))
                self.encoded += len(batch)
                self._on_progress(Progress("Embedding phrases", start + len(batch), len(keys), "phrases", device))
