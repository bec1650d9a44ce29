"""Read an ONNX file's checksum and metadata without loading its graph, which may have hundreds of megabytes.

The checksum is the model's `doc_string`, which protobuf lets stand anywhere. A tool that rewrites the file moves it
to its usual place, so a file that was changed on purpose is not taken for a damaged one.
"""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ccbm.errors import CcbmError
from ccbm.onnx_io.contract import Provenance

_CHECKSUM_PREFIX = b"\x32\x47sha256:"  # Field 6, of 71 bytes.
_CHECKSUM_LENGTH = len(_CHECKSUM_PREFIX) + 64

# Field numbers in onnx.proto.
_METADATA = 14
_KEY = 1
_VALUE = 2
# The only wire types of those messages.
_NUMBER = 0
_BYTES = 2


def append_checksum(content: bytes) -> bytes:
    return content + _CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest().encode()


def has_checksum(path: Path) -> bool:
    """Return whether the file has a checksum, which it must then match."""
    verify_checksum(path)
    with path.open("rb") as file:
        file.seek(-_CHECKSUM_LENGTH, os.SEEK_END)
        return file.read().startswith(_CHECKSUM_PREFIX)


def verify_checksum(path: Path) -> str:
    """Return the SHA-256 of the whole file, which must match its checksum if it has one."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        remaining = path.stat().st_size - _CHECKSUM_LENGTH
        while remaining > 0:
            block = file.read(min(remaining, 2**22))
            if not block:
                break
            hasher.update(block)
            remaining -= len(block)
        tail = file.read(_CHECKSUM_LENGTH)
    if tail.startswith(_CHECKSUM_PREFIX) and tail[len(_CHECKSUM_PREFIX) :] != hasher.hexdigest().encode():
        raise CcbmError(f"{path} is damaged: it does not match its checksum. Export it again: cc cbm export")
    hasher.update(tail)
    return hasher.hexdigest()


def read_provenance(path: Path) -> Provenance | None:
    """Return what made the concept model at `path`. It is None for any other file, and if there is none."""
    with suppress(OSError, ValueError, OverflowError), path.open("rb") as file:
        for entry in _read_fields(file, _METADATA):
            if list(_read_fields(io.BytesIO(entry), _KEY)) == [b"provenance"]:
                return Provenance.model_validate_json(b"".join(_read_fields(io.BytesIO(entry), _VALUE)))
    return None


def _read_fields(message: BinaryIO, wanted: int) -> Iterator[bytes]:
    """Yield the contents of one field of a protobuf message, and seek past the others."""
    end = message.seek(0, io.SEEK_END)
    message.seek(0)
    while message.tell() < end:
        field, wire_type = divmod(_read_number(message), 8)
        size = _read_number(message)
        if wire_type == _NUMBER:
            continue
        if wire_type != _BYTES or message.tell() + size > end:
            raise ValueError("not an ONNX message")
        if field == wanted:
            yield message.read(size)
        else:
            message.seek(size, io.SEEK_CUR)


def _read_number(message: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = ord(message.read(1) or b"\xff")
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("not an ONNX message")
