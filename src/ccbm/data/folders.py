"""Images in folders, one folder a class."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ccbm.data.examples import Dataset, Example, check_class_names
from ccbm.data.images import open_image, read_image_bytes
from ccbm.errors import CcbmError, ImageError, listing
from ccbm.files import digest_bytes
from ccbm.names import tidy

log = logging.getLogger(__name__)

# HEIC is listed though it cannot be decoded, so that such photos are reported and not overlooked.
_SUFFIXES = frozenset(
    f".{name}"
    for name in "jpg jpeg jpe jfif png webp bmp gif tif tiff avif ppm pgm heic heif".split()  # noqa: SIM905
)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, in a fixed order. Links are followed, each folder once."""
    found: list[Path] = []
    seen: set[Path] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen or (seen and folder.resolve().is_relative_to(real)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        paths = (Path(parent, name) for name in sorted(files) if not _is_hidden(name))
        found += [path for path in paths if path.suffix.lower() in _SUFFIXES]
    return found


def read_class_folders(root: Path) -> Dataset:
    folders = sorted(path for path in root.iterdir() if path.is_dir() and not _is_hidden(path.name))
    names = {folder.name.lower() for folder in folders}
    if "train" in names and names & {"test", "val", "valid", "validation"} and len(names) <= 3:
        raise CcbmError(
            f"{root} holds splits ({listing(folder.name for folder in folders)}), not classes. "
            "Name the training folder, and give the test folder with --test."
        )
    images = {folder: find_images(folder) for folder in folders}
    if not any(images.values()):
        raise CcbmError(f"{root} has no class folders with images. Lay it out as {root}/CLASS/photo.jpg.")
    if empty := [folder.name for folder in folders if not images[folder]]:
        log.warning("Passing over folders without images in %s: %s.", root, listing(empty))
    if loose := [path.name for path in sorted(root.iterdir()) if path.suffix.lower() in _SUFFIXES]:
        log.warning("Passing over images outside any class folder in %s: %s.", root, listing(loose))
    classes = [tidy(folder.name) for folder in folders if images[folder]]
    check_class_names(classes, root)
    listed = [Example(tidy(folder.name), "", path) for folder in folders for path in images[folder]]
    return Dataset(classes, refresh(listed))


def refresh(examples: list[Example]) -> list[Example]:
    """The examples with the keys of their files as they are now. One whose file is gone keeps its key."""
    if all(example.row is not None for example in examples):
        return examples
    with ThreadPoolExecutor(max_workers=4) as pool:
        return list(pool.map(_refreshed, examples))


def _refreshed(example: Example) -> Example:
    if example.row is not None:
        return example
    try:
        data = read_image_bytes(example.path)
    except ImageError as error:
        return example if example.key else replace(example, problem=str(error))
    key = digest_bytes(data)
    if key == example.key:
        return example
    try:
        open_image(data)
    except ImageError as error:
        return replace(example, key=key, problem=str(error))
    return replace(example, key=key, problem=None)
