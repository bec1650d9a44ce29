"""Hashes, atomic writes, and reading the text files that people make."""

import codecs
import errno
import glob
import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ccbm.errors import CcbmError

PathLike = str | os.PathLike[str]
DIGEST_LENGTH = 32
DRAFTS = f".{'[0-9a-f]' * 12}-"  # How the name of a file that is still being written starts, as a glob pattern.
_ABANDONED_SECONDS = 24 * 3600


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def digest_bytes(data: bytes) -> str:
    """128 bits of SHA-256, in hex."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def digest_file(path: Path) -> str:
    """`digest_bytes` of a file, without holding it in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def digest(value: object) -> str:
    """The digest of a JSON value."""
    return digest_bytes(json.dumps(value, sort_keys=True).encode())


def file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file does, so that what was read from it can be kept in memory."""
    try:
        status = path.stat()
    except OSError as error:
        raise CcbmError(f"Cannot read {path}: {error.strerror}.") from error
    return status.st_ino, status.st_size, status.st_ctime_ns


def user_cache() -> Path:
    """The folder for what all of a user's projects share."""
    if folder := os.environ.get("CCBM_CACHE_DIR"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("ccbm")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write. It becomes `path` only if the block ends without an error."""
    if path.is_dir():
        raise CcbmError(f"{path} is a folder. Name a file to write.")
    draft = path.with_name(f".{secrets.token_hex(6)}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(path)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise CcbmError(f"Cannot write {path}: {error.strerror}. Make room, then run the command again.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _remove_abandoned_drafts(path: Path) -> None:
    """Remove the old drafts that kills left behind. A recent one may be another writer's."""
    for draft in path.parent.glob(DRAFTS + glob.escape(path.name)):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()


def _sync_folder(folder: Path) -> None:
    """Flush a folder where the system can, so that files appear in the order of writing after a power cut too."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


class FolderLock:
    """A lock that keeps other writers from a folder. Its holder may take it again, and it ends with the process."""

    def __init__(self, lock_file: Path) -> None:
        import filelock

        self._folder, self._lock = lock_file.parent, filelock.FileLock(lock_file, timeout=0)

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            self._lock.acquire()
        except TimeoutError as error:
            raise CcbmError(f"Another command is changing {self._folder}. Wait for it to end.") from error
        try:
            yield
        finally:
            self._lock.release()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(data)


def write_json(path: Path, value: object, indent: int | None = 1) -> None:
    # A file name that is not UTF-8 holds lone surrogates; escaped, they are still valid JSON.
    text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode(errors="backslashreplace"))


def read_json(path: Path) -> Any:
    """Read a JSON file that `write_json` wrote."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise CcbmError(f"{path} is missing. Restore it from a backup.") from error
    except ValueError as error:
        raise CcbmError(f"{path} is damaged ({error}). Restore it from a backup.") from error


def read_text(path: Path) -> str:
    """Read a user's text file in UTF-8, UTF-16 or Windows-1252, with any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CcbmError(f"Cannot read {path}: {error.strerror}.") from error
    for encoding in _candidate_encodings(data):
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode(encoding)):
                return "\n".join(text.splitlines())
    raise CcbmError(f"{path} is not a text file. Save it as UTF-8.")


def _candidate_encodings(data: bytes) -> list[str]:
    """List the encodings to try, by rule and not by statistics, which go wrong on a few short lines."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    odd_zeros, even_zeros = data[1::2].count(0), data[::2].count(0)
    if max(odd_zeros, even_zeros) > len(data) / 4:
        return ["utf-16-le" if odd_zeros > even_zeros else "utf-16-be"]
    return ["utf-8-sig"] if data.startswith(codecs.BOM_UTF8) else ["utf-8", "cp1252"]
