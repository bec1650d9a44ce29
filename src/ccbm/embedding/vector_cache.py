"""Vectors stored by content key, in memory-mapped shards.

A shard is `NAME.npy` (N x D) and `NAME.keys.npy` (N sorted keys), and its name is the digest of both. The keys are
written last, and neither file ever changes, so a kill loses only what was not yet written and writers need no lock.
"""

import hashlib
import io
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.core.arrays import Floats
from ccbm.core.files import DIGEST_LENGTH, file_version, write_bytes

log = logging.getLogger(__name__)

SHARD_ROWS = 8192
SHARD_SECONDS = 20.0
_KEY_DTYPE = np.dtype(f"S{DIGEST_LENGTH}")


def save_array(path: Path, array: NDArray[Any]) -> None:
    buffer = io.BytesIO()  # Writing a file itself, NumPy does not say when the disk is full.
    np.save(buffer, array, allow_pickle=False)
    write_bytes(path, buffer.getvalue())


def map_array(path: Path) -> NDArray[Any] | None:
    """Memory-map an array. Return None if the file is missing or holds no array."""
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception:  # A damaged header reaches Python's parser, with all its errors.
        return None
    return array


def checksum(*arrays: NDArray[Any]) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(f"{array.dtype.str}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()[:DIGEST_LENGTH]


def key_array(keys: Sequence[str]) -> NDArray[np.bytes_]:
    return np.array(keys, dtype=_KEY_DTYPE)


def match_keys(keys: NDArray[np.bytes_], ordered: NDArray[np.bytes_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return where the keys that both arrays have stand in `keys`, and where in the sorted array `ordered`."""
    if not len(ordered):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    positions = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    matched = np.flatnonzero(ordered[positions] == keys)
    return matched, positions[matched]


class VectorCache:
    """The cached vectors of one model. `shard_rows` lowers the size of a shard, for very long vectors."""

    def __init__(self, folder: Path, shard_rows: int | None = None) -> None:
        self.folder = folder
        self.shard_rows = shard_rows or SHARD_ROWS
        self._verified_versions: set[tuple[int, ...]] = set()
        self._hit_shards: set[Path] = set()

    def _shards(self) -> list[Path]:
        """List the shards' key files, those with a hit first, so a task's lookups end before earlier tasks' shards."""
        return sorted(self.folder.glob("[0-9a-f]*.keys.npy"), key=lambda path: (path not in self._hit_shards, path))

    def _load_shard(self, path: Path) -> tuple[NDArray[np.bytes_], Floats] | None:
        """Map a shard's keys and vectors, and verify their checksum. A damaged shard is dropped, and gives None."""
        name = path.name.partition(".")[0]
        vectors_path = path.with_name(f"{name}.npy")
        shard_keys = map_array(path)
        vectors = map_array(vectors_path)
        if shard_keys is not None and vectors is not None:
            version = file_version(path) + file_version(vectors_path)
            if version in self._verified_versions or checksum(shard_keys, vectors) == name:
                self._verified_versions.add(version)
                return shard_keys, vectors
        del shard_keys, vectors  # Windows cannot delete a file that is mapped.
        log.warning("Dropping the damaged cache shard %s.", vectors_path)
        _remove_shard(path)
        return None

    def _match_shards(
        self, query_keys: NDArray[np.bytes_]
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp], Floats]]:
        """Yield each shard that has more of the sorted keys: which of them it has, in which rows, and its vectors."""
        absent = np.ones(len(query_keys), bool)
        for path in self._shards():
            if not absent.any():
                return
            matches = _match_shard(path, query_keys)
            if matches is None:
                self._load_shard(path)
                continue
            rows, hits = matches
            shard = self._load_shard(path) if absent[hits].any() else None
            if shard:
                absent[hits] = False
                self._hit_shards.add(path)
                yield hits, rows, shard[1]

    def missing(self, keys: Sequence[str]) -> set[str]:
        query_keys = np.unique(key_array(keys))
        absent = np.ones(len(query_keys), bool)
        for hits, _, _ in self._match_shards(query_keys):
            absent[hits] = False
        return {key.decode() for key in query_keys[absent].tolist()}

    def get(self, keys: Sequence[str], fallback: "VectorCache | None" = None) -> Floats:
        """Return the vectors of one key or more, N x D in float32. Each must be stored here or in `fallback`."""
        query_keys, order = np.unique(key_array(keys), return_inverse=True)
        result = np.empty((0, 0), np.float32)
        shard_rows = np.empty(len(query_keys), np.intp)
        absent = np.ones(len(keys), bool)
        for hits, rows, vectors in self._match_shards(query_keys):
            if not result.size:
                result = np.empty((len(keys), vectors.shape[1]), np.float32)
            shard_rows.fill(-1)
            shard_rows[hits] = rows
            in_shard = np.flatnonzero(shard_rows[order] >= 0)
            result[in_shard] = vectors[shard_rows[order[in_shard]]]
            absent[in_shard] = False
        if not absent.any():
            return result
        if fallback is None:
            raise KeyError(keys[int(absent.argmax())])
        others = fallback.get(list(compress(keys, absent)))
        if not result.size:
            return others
        result[absent] = others
        return result

    def width(self) -> int | None:
        """Return the width of the stored vectors, or None while there are none."""
        return next((shard[1].shape[1] for shard in map(self._load_shard, self._shards()) if shard), None)

    def add(self, keys: Sequence[str], vectors: NDArray[Any]) -> None:
        for start in range(0, len(keys), self.shard_rows):
            shard_keys, rows = np.unique(key_array(keys[start : start + self.shard_rows]), return_index=True)
            self._write_shard(shard_keys, vectors[start + rows])

    def _write_shard(self, shard_keys: NDArray[np.bytes_], vectors: Floats) -> None:
        name = checksum(shard_keys, vectors)
        save_array(self.folder / f"{name}.npy", vectors)
        save_array(self.folder / f"{name}.keys.npy", shard_keys)
        self._hit_shards.add(self.folder / f"{name}.keys.npy")

    def _copy_without(self, path: Path, select: Callable[[NDArray[np.bytes_]], NDArray[np.bool_]]) -> int:
        """Write a shard again without the keys that `select` marks, if it marks any, and count those."""
        shard = self._load_shard(path)
        if not shard:
            return 0
        shard_keys, vectors = shard
        kept = ~select(shard_keys)
        if kept.any() and not kept.all():
            self._write_shard(shard_keys[kept], vectors[kept])
        return int((~kept).sum())

    def remove(self, select: Callable[[NDArray[np.bytes_]], NDArray[np.bool_]]) -> int:
        """Remove the vectors whose keys `select` marks, and whatever a kill left. Returns how many went."""
        removed = 0
        for path in self._shards():
            count = self._copy_without(path, select)
            if count:
                _remove_shard(path)
                removed += count
        complete_shards = {path.name.partition(".")[0] for path in self._shards()}
        for path in list(self.folder.glob("*.npy")):
            if path.name.partition(".")[0] not in complete_shards:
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


def _match_shard(keys_path: Path, query_keys: NDArray[np.bytes_]) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None:
    """Return `match_keys` of a shard's keys, or None if the file holds no keys."""
    shard_keys = map_array(keys_path)
    if shard_keys is None or shard_keys.dtype != _KEY_DTYPE or shard_keys.ndim != 1:
        return None
    return match_keys(shard_keys, query_keys)


def _remove_shard(keys_path: Path) -> None:
    keys_path.unlink(missing_ok=True)
    keys_path.with_name(keys_path.name.replace(".keys", "")).unlink(missing_ok=True)


class _Writer:
    def __init__(self, cache: VectorCache) -> None:
        self._cache = cache
        self._keys: list[str] = []
        self._batches: list[NDArray[Any]] = []
        self._last_write = time.monotonic()

    def add(self, keys: Sequence[str], vectors: NDArray[Any]) -> None:
        self._batches.append(vectors)
        self._keys += keys
        if len(self._keys) >= self._cache.shard_rows or time.monotonic() - self._last_write > SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        keys = self._keys
        batches = self._batches
        self._keys = []
        self._batches = []
        self._last_write = time.monotonic()
        if keys:
            self._cache.add(keys, np.concatenate(batches))
