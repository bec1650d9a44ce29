"""Find image files in folders, and give them their keys."""

import os
import re
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ccbm.core import limits
from ccbm.core.files import digest_bytes
from ccbm.core.threads import map_in_threads
from ccbm.data.examples import Example
from ccbm.data.images import check_header, is_photo_of, read_image_bytes
from ccbm.errors import CcbmError, ImageError

IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "jpg jpeg jpe jfif png webp bmp gif tif tiff avif ppm pgm heic heif hif".split()  # noqa: SIM905
)
# Under any other name, an image is known by its first bytes. TIFF is left out: cameras' raw files start alike.
_IMAGE_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(?:hei[cx]|mif1|avif)", re.DOTALL)
_LEFTOVER_SUFFIXES = ("~", ".bak", ".tmp", ".part", ".crdownload", ".thm")
_SETTLED_NANOSECONDS = 2 * 10**9  # Some file systems give the same time to changes that are this far apart.
_FILES_PER_CHUNK = 64
_SEARCH_DEPTH = 5


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _is_image(path: Path) -> bool:
    if is_hidden(path.name) or path.name.lower().endswith(_LEFTOVER_SUFFIXES):
        return False
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_IMAGE_MAGIC.match(file.read(16)))
    except OSError:
        return False


def _raise_unreadable(error: OSError) -> NoReturn:
    raise CcbmError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error


def _walk(folder: Path, onerror: Callable[[OSError], None] | None) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk the visible folders in a fixed order. Links are followed, each folder once."""
    visited: set[Path] = set()
    root = folder.resolve()
    for parent, folders, files in os.walk(folder, onerror=onerror, followlinks=True) if folder.is_dir() else ():
        resolved = Path(parent).resolve()
        if resolved in visited or (visited and root.is_relative_to(resolved)):
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield Path(parent), folders, sorted(files)


def walk_images(folder: Path) -> Iterator[Path]:
    for parent, _, files in _walk(folder, _raise_unreadable):
        yield from filter(_is_image, (parent / name for name in files))


def has_images(folder: Path) -> bool:
    return any(walk_images(folder))


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, in a fixed order."""
    images = list(islice(walk_images(folder), limits.ROWS.most + 1))
    if len(images) > limits.ROWS.most:
        raise limits.ROWS.error(folder)
    return images


def loose_images(folder: Path) -> list[Path]:
    """List the images in a folder itself."""
    return [path for path in sorted(folder.iterdir()) if _is_image(path) and not path.is_dir()]


def search_images(folder: Path) -> Iterator[Path]:
    """Yield the files with an image's extension. A list may lie anywhere, so this opens none and stays shallow."""
    for parent, folders, files in _walk(folder, None):
        if len(parent.parts) - len(folder.parts) >= _SEARCH_DEPTH:
            folders.clear()
        paths = (parent / name for name in files if not is_hidden(name))
        yield from (path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)


def subfolders(root: Path) -> list[Path]:
    """List the visible subfolders of `root`, without links back to the root or above it."""
    try:
        folders = [Path(entry) for entry in os.scandir(root) if not is_hidden(entry.name) and os.path.isdir(entry)]  # noqa: PTH112
    except OSError as error:
        _raise_unreadable(error)
    resolved = root.resolve()
    return sorted(path for path in folders if not resolved.is_relative_to(path.resolve()))


def rehash_files(examples: list[Example], stamps: Container[str] = ()) -> list[Example]:
    """The examples with the keys of their files as they are now. One that is gone or only retagged keeps its key.

    A file whose stamp is among `stamps` is not read.
    """
    if all(example.row is not None for example in examples):
        return examples
    chunks = (examples[start : start + _FILES_PER_CHUNK] for start in range(0, len(examples), _FILES_PER_CHUNK))
    rehash = partial(_rehash_file, stamps=stamps)
    # With stamps there is little to wait for, and threads would only queue for the interpreter.
    rehashed = map_in_threads(lambda chunk: [*map(rehash, chunk)], chunks, 1 if stamps else 4)
    return [example for chunk in rehashed for example in chunk]


def _stat_signature(path: Path) -> str:
    """Return a file's inode, size and times, or "" if it is gone or so new that it could change again unnoticed."""
    try:
        status = path.stat()
    except OSError:
        return ""
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _SETTLED_NANOSECONDS:
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _rehash_file(example: Example, stamps: Container[str]) -> Example:
    if example.row is not None:
        return example
    signature = _stat_signature(example.path)
    if f"{example.key}:{signature}" not in stamps:
        try:
            data = read_image_bytes(example.path)
        except ImageError as error:
            return example if example.key else replace(example, problem=str(error))
        if not (example.key and is_photo_of(example, data)):
            example = Example(
                example.label, digest_bytes(data), example.path, problem=check_header(data), alias=example.alias
            )
    return replace(example, stamp=signature and f"{example.key}:{signature}")
