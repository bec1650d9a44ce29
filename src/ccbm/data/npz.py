"""Arrays in an `.npz` file. NumPy allocates whatever a header claims, so the headers are checked first."""

import io
import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ccbm.core import limits
from ccbm.errors import CcbmError, abbreviate

_HEADER_BYTES = 2**14  # More than NumPy accepts, which it says only after reading all that a header claims.


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{abbreviate(self.shape)} {self.dtype!s:.60}"


class NpzFile:
    """An open archive. `names` are all its arrays, and `headers` describe the wanted ones. No other is unpacked."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, wanted: Collection[str]) -> None:
        self.path, self._archive = path, archive
        self._members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        self.names = list(self._members)
        self.headers = {name: self._read_header(name) for name in wanted if name in self._members}
        claimed = sum(header.nbytes for header in self.headers.values())
        largest = max(self.headers, key=lambda name: self.headers[name].nbytes, default="")
        limits.ARRAYS.check(claimed, f"{path}: {largest}")
        if claimed > limits.BOMB_RATIO * path.stat().st_size:
            limits.NPZ_BOMB.check(claimed, f"{path}: {largest}")
        for name, header in self.headers.items():
            if header.nbytes > self._members[name].file_size and not header.dtype.hasobject:
                raise CcbmError(f"{path} is damaged: {name} claims to be {header}, but holds less. Write it again.")

    @contextmanager
    def _open(self, name: str) -> Iterator[Any]:
        # Python unpacks bzip2 and LZMA with no bound on the result, and NumPy writes neither.
        if self._members[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CcbmError(f"{self.path} is not compressed as NumPy does it. Write it with numpy.savez.")
        try:
            with self._archive.open(self._members[name]) as stream:
                yield stream
        except MemoryError as error:
            raise CcbmError(f"{self.path}: {name} does not fit in memory. Split it into several files.") from error
        except Exception as error:  # The archive, zlib and the parsers of a header each have their own.
            raise CcbmError(
                f"Cannot read {name} in {self.path}: {error!s:.200}. It must hold only numbers and strings."
            ) from error

    def _read_header(self, name: str) -> ArrayHeader:
        with self._open(name) as stream:
            start = io.BytesIO(stream.read(_HEADER_BYTES))
            read = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read(start)
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
        return ArrayHeader(shape, dtype)

    def read(self, name: str) -> NDArray[Any]:
        with self._open(name) as stream:
            return npy.read_array(stream, allow_pickle=False)


@contextmanager
def open_npz(path: Path, wanted: Collection[str]) -> Iterator[NpzFile]:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise CcbmError(f"{path} is not an .npz file, or is cut short. Write it with numpy.savez.") from error
    with archive:
        yield NpzFile(path, archive, wanted)
