"""Vectors stored by content key, in memory-mapped shards.

A shard is `NAME.npy` (N x D) and `NAME.keys.npy` (N sorted keys), and its name is the digest of both. The keys are
written last, and neither file ever changes, so a kill loses only what was not yet written and writers need no lock.
"""

import hashlib
import io
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.core.arrays import Floats
from ccbm.core.files import DIGEST_LENGTH, file_version, write_bytes

log = logging.getLogger(__name__)

SHARD_ROWS = 8192
SHARD_SECONDS = 20.0
_KEY = np.dtype(f"S{DIGEST_LENGTH}")


def save_array(path: Path, array: NDArray[Any]) -> None:
    buffer = io.BytesIO()  # Writing a file itself, NumPy does not say when the disk is full.
    np.save(buffer, array, allow_pickle=False)
    write_bytes(path, buffer.getvalue())


def map_array(path: Path) -> NDArray[Any] | None:
    """The array, memory-mapped, or None if the file is missing or is none."""
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception:  # A damaged header reaches Python's parser, with all its errors.
        return None
    return array


def checksum(*arrays: NDArray[Any]) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(f"{array.dtype.str}{array.shape}".encode())
        found.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return found.hexdigest()[:DIGEST_LENGTH]


def key_array(keys: Sequence[str]) -> NDArray[np.bytes_]:
    return np.array(keys, dtype=_KEY)


def match_keys(keys: NDArray[np.bytes_], ordered: NDArray[np.bytes_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Of the keys that both have: where they stand in `keys`, and where in `ordered`."""
    if not len(ordered):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    places = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    found = np.flatnonzero(ordered[places] == keys)
    return found, places[found]


class VectorCache:
    """The vectors of one model."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sound: set[tuple[int, ...]] = set()
        self._useful: set[Path] = set()

    def _shards(self) -> list[Path]:
        """Those that had something before come first, so that a task's lookups end before earlier tasks' shards."""
        return sorted(self.folder.glob("[0-9a-f]*.keys.npy"), key=lambda path: (path not in self._useful, path))

    def _vectors(self, path: Path, stored: NDArray[Any] | None) -> Floats | None:
        """None for a damaged shard, which is dropped."""
        name = path.name.partition(".")[0]
        vectors_path = path.with_name(f"{name}.npy")
        vectors = map_array(vectors_path)
        if stored is not None and vectors is not None:
            version = file_version(path) + file_version(vectors_path)
            if version in self._sound or checksum(stored, vectors) == name:
                self._sound.add(version)
                return vectors
        log.warning("Dropping the damaged cache shard %s.", vectors_path)
        _remove(path)
        return None

    def _matches(self, wanted: NDArray[np.bytes_]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp], Floats]]:
        """For each shard with more of the sorted keys: which it has, in which rows, and its vectors."""
        absent = np.ones(len(wanted), bool)
        for path in self._shards():
            if not absent.any():
                return
            stored = map_array(path)
            if stored is None or stored.dtype != _KEY or stored.ndim != 1:
                self._vectors(path, None)
                continue
            rows, found = match_keys(stored, wanted)
            if absent[found].any() and (vectors := self._vectors(path, stored)) is not None:
                absent[found] = False
                self._useful.add(path)
                yield found, rows, vectors

    def missing(self, keys: Sequence[str]) -> set[str]:
        wanted = np.unique(key_array(keys))
        absent = np.ones(len(wanted), bool)
        for found, _, _ in self._matches(wanted):
            absent[found] = False
        return {key.decode() for key in wanted[absent].tolist()}

    def get(self, keys: Sequence[str]) -> Floats:
        """N x D, float32. There must be at least one key, and all must be stored."""
        wanted, order = np.unique(key_array(keys), return_inverse=True)
        result, rows_of = np.empty((0, 0), np.float32), np.empty(len(wanted), np.intp)
        absent = np.ones(len(keys), bool)
        for found, rows, vectors in self._matches(wanted):
            if not result.size:
                result = np.empty((len(keys), vectors.shape[1]), np.float32)
            rows_of.fill(-1)
            rows_of[found] = rows
            here = np.flatnonzero(rows_of[order] >= 0)
            result[here], absent[here] = vectors[rows_of[order[here]]], False
        if absent.any():
            raise KeyError(keys[int(absent.argmax())])
        return result

    def width(self) -> int | None:
        """That of the vectors so far."""
        found = (self._vectors(path, map_array(path)) for path in self._shards())
        return next((vectors.shape[1] for vectors in found if vectors is not None), None)

    def add(self, keys: Sequence[str], vectors: Floats) -> None:
        for start in range(0, len(keys), SHARD_ROWS):
            stored, rows = np.unique(key_array(keys[start : start + SHARD_ROWS]), return_index=True)
            self._write(stored, vectors[start + rows])

    def _write(self, stored: NDArray[np.bytes_], vectors: Floats) -> None:
        name = checksum(stored, vectors)
        save_array(self.folder / f"{name}.npy", vectors)
        save_array(self.folder / f"{name}.keys.npy", stored)
        self._useful.add(self.folder / f"{name}.keys.npy")

    def keep_only(self, keys: NDArray[np.bytes_]) -> int:
        """Remove the vectors of all but the sorted `keys`, and whatever a kill left. Returns how many went."""
        removed = 0
        for path in self._shards():
            stored = map_array(path)
            if (vectors := self._vectors(path, stored)) is not None and stored is not None:
                kept = match_keys(stored, keys)[0]
                if len(kept) < len(stored):
                    if len(kept):
                        self._write(stored[kept], vectors[kept])
                    removed += len(stored) - len(kept)
                    _remove(path)
        whole = {path.name.partition(".")[0] for path in self._shards()}
        for path in list(self.folder.glob("*.npy")):
            if path.name.partition(".")[0] not in whole:
                path.unlink()
        return removed

    @contextmanager
    def writer(self) -> Iterator["_Writer"]:
        """Gather batches into shards. What was gathered is written even if the job is interrupted."""
        writer = _Writer(self)
        try:
            yield writer
        finally:
            writer.flush()


def _remove(keys_path: Path) -> None:
    keys_path.unlink(missing_ok=True)
    keys_path.with_name(keys_path.name.replace(".keys", "")).unlink(missing_ok=True)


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
