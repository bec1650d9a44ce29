"""Tensor files in a project folder."""

from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ccbm.core.files import digest_bytes, write_bytes
from ccbm.errors import CcbmError

Tensors = dict[str, NDArray[Any]]


class DamagedFileError(CcbmError):
    """The file at the path that is its argument cannot be read as it was written."""

    def __str__(self) -> str:
        return f"{self.args[0]} is missing or damaged. Restore it from a backup."


def read_tensors(path: Path, expected_digest: str | None = None) -> Tensors:
    try:
        data = path.read_bytes()
        if expected_digest in (None, digest_bytes(data)):
            return safetensors.numpy.load(data)
    except (FileNotFoundError, SafetensorError):
        pass
    raise DamagedFileError(path)


def peek_tensor(path: Path, name: str) -> NDArray[Any] | None:
    """Read one tensor, if the file has it, without reading or checking the rest."""
    try:
        with safe_open(path, "numpy") as file:
            return file.get_tensor(name).copy() if name in file.keys() else None  # noqa: SIM118 - not a mapping
    except (FileNotFoundError, SafetensorError) as error:
        raise DamagedFileError(path) from error


def write_tensors(path: Path, tensors: Tensors) -> None:
    write_bytes(path, safetensors.numpy.save(tensors))
