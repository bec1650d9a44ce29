"""Vectors stored by content key, in memory-mapped shards.

A shard is `NAME.npy` (N x D) and `NAME.keys.npy` (N sorted keys). The keys are written last, and
neither file ever changes, so a kill loses only what was not yet written and writers need no lock.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.arrays import Floats
from ccbm.files import DIGEST_LENGTH, atomic, digest_bytes

log = logging.getLogger(__name__)

SHARD_ROWS = 8192
SHARD_SECONDS = 20.0
_KEY = np.dtype(f"S{DIGEST_LENGTH}")


def save_array(path: Path, array: NDArray[Any]) -> None:
    with atomic(path) as draft:
        np.save(draft, array, allow_pickle=False)


def map_array(path: Path) -> NDArray[Any] | None:
    """The array, memory-mapped, or None if the file is missing or cut short."""
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    return array


class VectorCache:
    """The vectors of one model."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _matches(self, keys: Sequence[str]) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.intp], Floats]]:
        """For each shard with some of the keys: which it has, in which rows, and its vectors."""
        wanted = np.array(keys, dtype=_KEY)
        for path in sorted(self.folder.glob("[0-9a-f]*.keys.npy")):
            stored, vectors = map_array(path), map_array(path.with_name(path.name.replace(".keys", "")))
            if stored is None or vectors is None or len(stored) != len(vectors):
                log.warning("Dropping the damaged cache shard %s.", path)
                path.unlink(missing_ok=True)
                continue
            rows = np.minimum(np.searchsorted(stored, wanted), len(stored) - 1)
            found = stored[rows] == wanted
            if found.any():
                yield found, rows[found], vectors

    def missing(self, keys: Sequence[str]) -> set[str]:
        absent = np.ones(len(keys), dtype=bool)
        for found, _, _ in self._matches(keys):
            absent &= ~found
        return {keys[index] for index in np.flatnonzero(absent).tolist()}

    def get(self, keys: Sequence[str]) -> Floats:
        """N x D, float32. There must be at least one key, and all must be stored."""
        result = np.empty((0, 0), dtype=np.float32)
        absent = np.ones(len(keys), dtype=bool)
        for found, rows, vectors in self._matches(keys):
            if not result.size:
                result = np.empty((len(keys), vectors.shape[1]), dtype=np.float32)
            result[found] = vectors[rows]
            absent &= ~found
        if absent.any():
            raise KeyError(keys[int(absent.argmax())])
        return result

    def add(self, keys: Sequence[str], vectors: Floats) -> None:
        for start in range(0, len(keys), SHARD_ROWS):
            stored, rows = np.unique(np.array(keys[start : start + SHARD_ROWS], dtype=_KEY), return_index=True)
            name = digest_bytes(stored.tobytes())
            save_array(self.folder / f"{name}.npy", vectors[start + rows])
            save_array(self.folder / f"{name}.keys.npy", stored)

    @contextmanager
    def writer(self) -> Iterator["_Writer"]:
        """Gather batches into shards. What was gathered is written even if the job is interrupted."""
        writer = _Writer(self)
        try:
            yield writer
        finally:
            writer.flush()


class _Writer:
    def __init__(self, cache: VectorCache) -> None:
        self._cache = cache
        self._keys: list[str] = []
        self._batches: list[Floats] = []
        self._last_write = time.monotonic()

    def add(self, keys: Sequence[str], vectors: Floats) -> None:
        self._batches.append(vectors)
        self._keys += keys
        if len(self._keys) >= SHARD_ROWS or time.monotonic() - self._last_write > SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        keys, batches = self._keys, self._batches
        self._keys, self._batches, self._last_write = [], [], time.monotonic()
        if keys:
            self._cache.add(keys, np.concatenate(batches))
