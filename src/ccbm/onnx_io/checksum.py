"""A checksum at the very end of an ONNX file, since onnxruntime runs damaged weights without a word.

It is the model's `doc_string`, which protobuf lets stand anywhere. A tool that rewrites the file moves it
to its usual place, so a file that was changed on purpose is not taken for a damaged one.
"""

import hashlib
import os
from pathlib import Path

from ccbm.errors import CcbmError

_START = b"\x32\x47sha256:"  # Field 6, of 71 bytes.
_LENGTH = len(_START) + 64


def append_checksum(content: bytes) -> bytes:
    return content + _START + hashlib.sha256(content).hexdigest().encode()


def has_checksum(path: Path) -> bool:
    """Whether the file has a seal, which it must then match."""
    verify_checksum(path)
    with path.open("rb") as file:
        file.seek(-_LENGTH, os.SEEK_END)
        return file.read().startswith(_START)


def verify_checksum(path: Path) -> str:
    """The SHA-256 of the whole file, which must match its seal if it has one."""
    found = hashlib.sha256()
    with path.open("rb") as file:
        left = path.stat().st_size - _LENGTH
        while left > 0 and (block := file.read(min(left, 2**22))):
            found.update(block)
            left -= len(block)
        end = file.read(_LENGTH)
    if end.startswith(_START) and end[len(_START) :] != found.hexdigest().encode():
        raise CcbmError(f"{path} is damaged: it does not match its checksum. Export it again: cc cbm export")
    found.update(end)
    return found.hexdigest()
