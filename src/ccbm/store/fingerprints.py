"""Know a purged photo when it comes again, without keeping its digest."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ccbm.core.fingerprints import Fingerprints, fingerprint
from ccbm.store.tensors import read_tensors, write_tensors


class PurgedPhotos(Fingerprints):
    """The fingerprints of all of a project's purged photos."""

    def __init__(self, path: Path) -> None:
        super().__init__(read_tensors(path)["fingerprints"] if path.exists() else None)
        self._path = path

    def add(self, keys: Sequence[str]) -> None:
        self.values = np.union1d(self.values, fingerprint(keys))
        write_tensors(self._path, {"fingerprints": self.values})
