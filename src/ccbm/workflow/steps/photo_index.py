"""Find the image of a project that a path in a file of answers stands for."""

import os
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ccbm.data.datasets import is_embedding, still_exists
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import Example
from ccbm.errors import CcbmError, listing
from ccbm.store.store import Store
from ccbm.workflow.steps.relabelling import StandingExamples


@dataclass(frozen=True)
class IndexedPhoto:
    """One image, its `task`, and whether the model is measured on it."""

    example: Example
    task: int
    is_held_out: bool


class PhotoIndex:
    """Knows each image by its recorded path, so the file may be gone, and a row by its name in its `.npz` file."""

    def __init__(self, store: Store) -> None:
        self._by_file_name: dict[str, list[tuple[list[str], IndexedPhoto]]] = defaultdict(list)
        standing = StandingExamples(store)
        for task in store.tasks():
            split = standing.split(task)
            held_out = {example.key for example in split.held_out}
            for example in split.training + split.test:
                for parts in map(_split_path, _names_of(example)):
                    self._by_file_name[parts[-1]].append((parts, IndexedPhoto(example, task, example.key in held_out)))

    def find(self, path: str, folder: Path, place: str) -> IndexedPhoto | None:
        """Find the image at `path`, counted from `folder`, or else the only one whose path ends alike.

        `place` says where the path stands, for the error if several could be meant.
        """
        parts = _split_path(path)
        candidates = self._by_file_name.get(parts[-1], []) if parts else []
        full = _split_path(os.path.realpath(folder / path.replace("\\", "/"))) if candidates else []
        matches = [photo for known, photo in candidates if known == full] or [
            photo for known, photo in candidates if known[-len(parts) :] == parts[-len(known) :]
        ]
        if len({photo.example.key for photo in matches}) > 1:
            options = listing((f"{photo.example.location} (task {photo.task})" for photo in matches), limit=3)
            raise CcbmError(f"{place}: {path!r} could be any of {options}. Give more of its path.")
        return max(matches, key=lambda photo: photo.is_held_out, default=None)


def _names_of(example: Example) -> list[str]:
    if is_embedding(example) and still_exists(example) and (paths := read_embeddings(example.path).paths):
        return [example.location, *filter(_split_path, [paths[example.row or 0]])]
    return [example.location]


def _split_path(path: str) -> list[str]:
    """Cut a path into its parts, whatever its slashes, letter case and Unicode form."""
    parts = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")]
