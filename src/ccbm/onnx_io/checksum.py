"""A checksum at the very end of an ONNX file, since onnxruntime runs damaged weights without a word.

It is the model's `doc_string`, which protobuf lets stand anywhere. A tool that rewrites the file moves it
to its usual place, so a file that was changed on purpose is not taken for a damaged one.
"""

import hashlib
import os
from pathlib import Path

from ccbm.errors import CcbmError

_CHECKSUM_PREFIX = b"\x32\x47sha256:"  # Field 6, of 71 bytes.
_CHECKSUM_LENGTH = len(_CHECKSUM_PREFIX) + 64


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
        while remaining > 0 and (block := file.read(min(remaining, 2**22))):
            hasher.update(block)
            remaining -= len(block)
        tail = file.read(_CHECKSUM_LENGTH)
    if tail.startswith(_CHECKSUM_PREFIX) and tail[len(_CHECKSUM_PREFIX) :] != hasher.hexdigest().encode():
        raise CcbmError(f"{path} is damaged: it does not match its checksum. Export it again: cc cbm export")
    hasher.update(tail)
    return hasher.hexdigest()
