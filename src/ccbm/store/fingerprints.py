"""Know a purged photo when it comes again, without keeping its digest."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ccbm.core.fingerprints import Fingerprints, fingerprint
from ccbm.data.examples import Example, digests_of
from ccbm.store.tensors import read_tensors, write_tensors


class PurgedPhotos(Fingerprints):
    """The fingerprints of all of a project's purged photos."""

    def __init__(self, path: Path) -> None:
        super().__init__(read_tensors(path)["fingerprints"] if path.exists() else None)
        self._path = path

    def add(self, examples: Iterable[Example]) -> None:
        """Store the fingerprints of all the digests that these examples are known by."""
        values = np.union1d(self.values, fingerprint(list(digests_of(examples))))
        if len(values) > len(self.values):
            self.values = values
            write_tensors(self._path, {"fingerprints": values})

    def find(self, examples: Sequence[Example]) -> set[str]:
        """Return the keys of the examples that are purged, by their files or by their pixels."""
        pixels = self.among([known for example in examples for known in example.pixels])
        by_pixels = {example.key for example in examples if not pixels.isdisjoint(example.pixels)}
        return self.among([example.key for example in examples if example.key]) | by_pixels
