"""Read a metadata entry of an ONNX file without loading its graph, which may have hundreds of megabytes."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ccbm.onnx_io.contract import Provenance

_METADATA, _KEY, _VALUE = 14, 1, 2  # Field numbers in onnx.proto.
_NUMBER, _BYTES = 0, 2  # The only wire types of those messages.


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
