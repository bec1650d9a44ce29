"""Know a purged photo when it comes again, without keeping its digest."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccbm.core.fingerprints import Fingerprints, fingerprint
from ccbm.data.examples import Example, digests_of
from ccbm.store.tensors import read_tensors, write_tensors


class PurgedPhotos(Fingerprints):
    """The fingerprints of all of a project's purged photos. The `forgotten` among them are in no model either."""

    def __init__(self, path: Path) -> None:
        tensors = read_tensors(path) if path.exists() else {}
        super().__init__(tensors.get("fingerprints"))
        self.forgotten = Fingerprints(tensors.get("forgotten"))
        self._path = path

    def add(self, examples: Iterable[Example]) -> None:
        """Store the fingerprints of all the digests that these examples are known by."""
        self._save(np.union1d(self.values, fingerprint(list(digests_of(examples)))), self.forgotten.values)

    def forget(self, fingerprints: Iterable[int]) -> None:
        """Store the fingerprints of photos that no model holds any more."""
        added = np.fromiter(fingerprints, np.int64)
        self._save(np.union1d(self.values, added), np.union1d(self.forgotten.values, added))

    def _save(self, values: NDArray[np.int64], forgotten: NDArray[np.int64]) -> None:
        if len(values) > len(self.values) or len(forgotten) > len(self.forgotten.values):
            self.values = values
            self.forgotten = Fingerprints(forgotten)
            write_tensors(self._path, {"fingerprints": values, "forgotten": forgotten})

    def find(self, examples: Sequence[Example]) -> set[str]:
        """Return the keys of the examples that are purged, by their files or by their pixels."""
        pixels = self.among([known for example in examples for known in example.pixels])
        by_pixels = {example.key for example in examples if not pixels.isdisjoint(example.pixels)}
        return self.among([example.key for example in examples if example.key]) | by_pixels
