"""Short hashes of the digests of photos' files and pixels, by which a photo is known again without those being kept."""

import hashlib
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

# With a million photos purged, under one new photo in 20 million is taken for one of them.
_FINGERPRINT_BYTES = 6


class Fingerprints:
    """A set of photos. Its `values` are sorted, and say nothing of task or class."""

    def __init__(self, values: NDArray[np.int64] | None = None) -> None:
        self.values = np.empty(0, np.int64) if values is None else values

    def mask(self, keys: Sequence[str]) -> NDArray[np.bool_]:
        """Mark the digests of photos in the set."""
        if not len(self.values):
            return np.zeros(len(keys), bool)
        wanted = fingerprint(keys)
        positions = np.minimum(np.searchsorted(self.values, wanted), len(self.values) - 1)
        found: NDArray[np.bool_] = self.values[positions] == wanted
        return found

    def among(self, keys: Sequence[str]) -> set[str]:
        """Return those of the digests that are of photos in the set."""
        return set(compress(keys, self.mask(keys)))


def fingerprint(keys: Sequence[str]) -> NDArray[np.int64]:
    hashes = (hashlib.blake2b(key.encode(), digest_size=_FINGERPRINT_BYTES, person=b"ccbm purge") for key in keys)
    return np.array([int.from_bytes(hashed.digest()) for hashed in hashes], np.int64)
