"""Tensor files in a project folder."""

from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ccbm.core.files import digest_bytes, write_bytes
from ccbm.errors import CcbmError

Tensors = dict[str, NDArray[Any]]


def read_tensors(path: Path, expected_digest: str | None = None) -> Tensors:
    try:
        data = path.read_bytes()
        if expected_digest in (None, digest_bytes(data)):
            return safetensors.numpy.load(data)
    except (FileNotFoundError, SafetensorError):
        pass
    raise CcbmError(f"{path} is missing or damaged. Restore it from a backup.")


def write_tensors(path: Path, tensors: Tensors) -> None:
    write_bytes(path, safetensors.numpy.save(tensors))
