"""Know a purged photo when it comes again, without keeping its digest."""

import hashlib
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccbm.store.tensors import read_tensors, write_tensors

# With a million photos purged, one new photo in 280 million is taken for one of them.
_FINGERPRINT_BYTES = 6


class PurgedPhotos:
    """The short hashes of all purged photos' digests, in one sorted set that says nothing of task or class."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fingerprints = read_tensors(path)["fingerprints"] if path.exists() else np.empty(0, np.int64)

    def mask(self, keys: Sequence[str]) -> NDArray[np.bool_]:
        """Mark the digests of purged photos."""
        if not len(self._fingerprints):
            return np.zeros(len(keys), bool)
        wanted = _fingerprint(keys)
        positions = np.minimum(np.searchsorted(self._fingerprints, wanted), len(self._fingerprints) - 1)
        found: NDArray[np.bool_] = self._fingerprints[positions] == wanted
        return found

    def among(self, keys: Sequence[str]) -> set[str]:
        """Return those of the digests that are purged photos'."""
        return set(compress(keys, self.mask(keys)))

    def add(self, keys: Sequence[str]) -> None:
        self._fingerprints = np.union1d(self._fingerprints, _fingerprint(keys))
        write_tensors(self._path, {"fingerprints": self._fingerprints})


def _fingerprint(keys: Sequence[str]) -> NDArray[np.int64]:
    hashes = (hashlib.blake2b(key.encode(), digest_size=_FINGERPRINT_BYTES, person=b"ccbm purge") for key in keys)
    return np.array([int.from_bytes(hashed.digest()) for hashed in hashes], np.int64)
