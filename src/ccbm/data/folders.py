"""Images in folders, one folder a class."""

import logging
import os
import re
import time
from collections.abc import Container
from dataclasses import replace
from functools import partial
from pathlib import Path

from ccbm.core import limits
from ccbm.core.files import digest_bytes
from ccbm.core.names import tidy
from ccbm.core.threads import map_in_threads
from ccbm.data.examples import SPLIT_NAMES, Dataset, Example, check_class_names
from ccbm.data.images import open_image, read_image_bytes
from ccbm.errors import CcbmError, ImageError, listing

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "jpg jpeg jpe jfif png webp bmp gif tif tiff avif ppm pgm heic heif hif".split()  # noqa: SIM905
)
# Under any other name, an image is known by its first bytes. TIFF is left out: cameras' raw files start alike.
_IMAGE_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(?:hei[cx]|mif1|avif)", re.DOTALL)
_LEFTOVER_SUFFIXES = ("~", ".bak", ".tmp", ".part", ".crdownload", ".thm")
_SETTLED_NANOSECONDS = 2 * 10**9  # Some file systems give the same time to changes that are this far apart.
_FILES_PER_CHUNK = 64


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _is_image(path: Path) -> bool:
    if _is_hidden(path.name) or path.name.lower().endswith(_LEFTOVER_SUFFIXES):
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


def _raise_unreadable(error: OSError) -> None:
    raise CcbmError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, in a fixed order. Links are followed, each folder once."""
    images: list[Path] = []
    visited: set[Path] = set()
    for parent, folders, files in (
        os.walk(folder, onerror=_raise_unreadable, followlinks=True) if folder.is_dir() else ()
    ):
        resolved = Path(parent).resolve()
        if resolved in visited or (visited and folder.resolve().is_relative_to(resolved)):
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        images += filter(_is_image, (Path(parent, name) for name in sorted(files)))
        if len(images) > limits.ROWS.most:
            raise limits.ROWS.error(folder)
    return images


def _subfolders(root: Path) -> list[Path]:
    """List the visible subfolders of `root`, without links back to the root or above it."""
    folders = (path for path in root.iterdir() if path.is_dir() and not _is_hidden(path.name))
    return sorted(path for path in folders if not root.resolve().is_relative_to(path.resolve()))


def split_folders(root: Path) -> dict[str, Path]:
    """Return the folders `train`, `test` and the like by name, where `root` holds those.

    "train" is also a class, whose folder holds photos.
    """
    folders = _subfolders(root)
    splits = {path.name.lower(): path for path in folders if any(path.name.lower() in n for n in SPLIT_NAMES.values())}
    training = [splits[name] for name in SPLIT_NAMES["train"] if name in splits]
    if not training:
        return {}
    other_folders = [path.name for path in folders if path not in splits.values() and find_images(path)]
    if not any(map(find_images, _subfolders(training[0]))):
        if len(splits) > 1 and not other_folders and find_images(training[0]):
            raise CcbmError(f"{training[0]} has no class folders. Lay it out as {training[0]}/CLASS/photo.jpg.")
        return {}
    if other_folders and len(splits) > 1:
        raise CcbmError(
            f"{root} holds both splits ({listing(splits)}) and other folders of images ({listing(other_folders)}). "
            "Name the training folder, and give the test folder with --test."
        )
    return {} if other_folders else {name: path for name, path in splits.items() if find_images(path)}


def read_class_folders(root: Path) -> Dataset:
    folders = _subfolders(root)
    limits.CLASSES.check(len(folders), root)
    images = {folder: find_images(folder) for folder in folders}
    limits.ROWS.check(sum(map(len, images.values())), root)
    if not any(images.values()):
        raise CcbmError(f"{root} has no class folders with images. Lay it out as {root}/CLASS/photo.jpg.")
    if empty := [folder.name for folder in folders if not images[folder]]:
        log.warning("Passing over folders without images in %s: %s.", root, listing(empty))
    if loose := [path.name for path in sorted(root.iterdir()) if not path.is_dir() and _is_image(path)]:
        log.warning("Passing over images outside any class folder in %s: %s.", root, listing(loose))
    if nested := sorted({path.parent for paths in images.values() for path in paths} - set(folders)):
        nested_names = listing((path.relative_to(root) for path in nested), limit=3)
        log.warning(
            "In %s, folders inside a class folder count for that class and are no classes: %s.", root, nested_names
        )
    classes = sorted(tidy(folder.name) for folder in folders if images[folder])
    check_class_names(classes, root)
    examples = [Example(tidy(folder.name), "", path) for folder in folders for path in images[folder]]
    return Dataset(classes, rehash_files(examples))


def rehash_files(examples: list[Example], stamps: Container[str] = ()) -> list[Example]:
    """The examples with the keys of their files as they are now. One whose file is gone keeps its key.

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
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS:
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _rehash_file(example: Example, stamps: Container[str]) -> Example:
    if example.row is not None:
        return example
    signature, key, problem = _stat_signature(example.path), example.key, example.problem
    if f"{key}:{signature}" not in stamps:
        try:
            data = read_image_bytes(example.path)
        except ImageError as error:
            return example if example.key else replace(example, problem=str(error))
        if (key := digest_bytes(data)) != example.key:
            try:
                open_image(data)
                problem = None
            except ImageError as error:
                problem = str(error)
    return Example(example.label, key, example.path, None, problem, signature and f"{key}:{signature}")
