"""Labels and splits from the names of folders.

The walk goes down through splits and through folders that only wrap the data. The first other level has the classes.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ccbm.core import limits
from ccbm.core.names import name_key, tidy
from ccbm.data.folders import find_images, has_images, loose_images, subfolders
from ccbm.data.layout import Entry
from ccbm.data.layout_names import container_subject, is_aside, parse_split_name, split_in, split_named
from ccbm.errors import CcbmError, listing


class _Place(NamedTuple):
    folder: Path
    split: str


class FolderTree:
    """A folder's structure. With `as_named`, the user has said that its folders' names are the labels.

    `levels` are the folders above the classes, and `split_folders` the uppermost of each split. `doubt` says why the
    `classes` may be none, and `notes` what was passed over.
    """

    def __init__(self, root: Path, as_named: bool = False) -> None:
        self.root, self._as_named = root, as_named
        self.levels: list[_Place] = []
        self.classes: list[_Place] = []
        self.split_folders: dict[str, list[Path]] = {}
        self.doubt = ""
        self.notes: list[str] = []
        self._children = cache(lambda folder: [child for child in subfolders(folder) if has_images(child)])
        self._visit(root, "")

    @property
    def labels(self) -> set[str]:
        return {tidy(folder.name) for folder, _ in self.classes}

    @property
    def has_clear_classes(self) -> bool:
        return len(self.labels) > 1 and not self.doubt

    def read_entries(self) -> list[Entry]:
        """List every image. One that is outside any class folder has no label."""
        entries = [Entry(path, "", split) for folder, split in self.levels for path in loose_images(folder)]
        nested: dict[Path, None] = {}
        for folder, split in self.classes:
            entries += self._read_class(folder, split, nested)
            limits.ROWS.check(len(entries), self.root)
        if nested:
            names = listing((path.relative_to(self.root) for path in nested), limit=3)
            self.notes.append(
                f"In {self.root}, folders inside a class folder count for that class and are no classes: {names}."
            )
        return entries

    def _read_class(self, folder: Path, split: str, nested: dict[Path, None]) -> Iterator[Entry]:
        """Yield a class's images. Its folder may be divided into splits, and its other folders are noted."""
        label, depth, images = tidy(folder.name), len(folder.parts), find_images(folder)
        inner = {path.parts[depth] for path in images if len(path.parts) > depth + 1}
        splits = {name: split_named(name) for name in inner}
        if split or not all(splits.values()):
            splits = {}
        nested |= {folder / name: None for name in sorted(inner - splits.keys()) if container_subject(name) != ""}
        return (Entry(path, label, splits.get(path.parts[depth], split)) for path in images)

    def _visit(self, folder: Path, split: str) -> None:
        self.levels.append(_Place(folder, split))
        children = self._children(folder)
        limits.CLASSES.check(len(children), folder)
        if copies := [child for child in children if self._repeats_siblings(child, children)]:
            self.notes.append(f"Passing over {copies[0]}, which repeats the folders beside it.")
            children = [child for child in children if child not in copies]
        inner = self._find_inner_levels(folder, children, split)
        if not inner:
            self._take_classes(folder, children, split)
            return
        if asides := [child.name for child in children if child not in inner]:
            self.notes.append(f"Passing over these folders in {folder}: {listing(asides)}.")
        for child, inner_split in inner.items():
            if inner_split != split:
                self.split_folders.setdefault(inner_split, []).append(child)
            self._visit(child, inner_split)

    def _repeats_siblings(self, child: Path, children: list[Path]) -> bool:
        """Whether a folder is a second copy of its parent, as in archives that were packed twice."""
        if len(children) < 2 or name_key(child.name) != name_key(child.parent.name):
            return False
        return {path.name for path in self._children(child)} == {path.name for path in children if path != child}

    def _find_inner_levels(self, folder: Path, children: list[Path], split: str) -> dict[Path, str]:
        """Return the children to go down into, each with its split, or none if the children are classes."""
        if self._as_named and not any(map(self._children, children)):
            return {}
        splits = _find_splits(children)
        others = [child for child in children if child not in splits and not is_aside(child.name)]
        is_divided = {"train"} < set(splits.values())
        if splits and all(is_divided and split_in(child.name) for child in others):  # Such as `test_blurred`.
            return splits
        if is_divided and any(map(self._children, splits)):
            raise CcbmError(
                f"{folder} holds both splits ({listing(child.name for child in splits)}) and other folders of images "
                f"({listing(child.name for child in others)}). "
                "Name the training folder, and give the test folder with --test."
            )
        subjects = {container_subject(child.name) for child in others}
        are_containers = len(subjects) == 1 and None not in subjects and (len(others) > 1 or "" in subjects)
        is_wrapped = are_containers or (len(others) == 1 and self._is_wrapper(others[0], split))
        return dict.fromkeys(others, split) if is_wrapped and not splits else {}

    def _is_wrapper(self, folder: Path, split: str) -> bool:
        """Whether a folder without siblings wraps the data, and is not the only class."""
        if _arranges(folder):
            return bool(self._children(folder)) or (bool(split) and _is_doubled(folder))
        return any(_arranges(child) and self._children(child) for child in self._children(folder))

    def _take_classes(self, folder: Path, children: list[Path], split: str) -> None:
        self.classes += [_Place(child, split) for child in children]
        empty = sorted({*subfolders(folder)} - {*self._children(folder)}) if children else []
        if names := [child.name for child in empty if not is_aside(child.name)]:
            self.notes.append(f"Passing over folders without images in {folder}: {listing(names)}.")
        if not self._as_named:
            self.doubt = self.doubt or self._find_doubt(children)

    def _find_doubt(self, children: list[Path]) -> str:
        names = {name_key(child.name) for child in children}
        for child in children:
            if (split := split_named(child.name)) == "train":  # A train is a class too, whose folder holds photos.
                is_doubtful = len(self._inner_classes(child)) > 1
            else:
                is_doubtful = bool(split) and "invalid" not in names
            if is_doubtful or name_key(child.name) in ("images", "imgs", "img"):
                return f"{child} could be a class, or a part of the dataset. Move it, or name the folder of classes"
        if len(children) == 1 and len(inner := self._inner_classes(children[0])) > 1 and not loose_images(children[0]):
            return (
                f"{children[0]} could be one class, or hold the classes {listing(inner)}. For these, name that folder"
            )
        return ""

    def _inner_classes(self, folder: Path) -> list[str]:
        return [child.name for child in self._children(folder) if not _arranges(child) and not is_aside(child.name)]


def _is_doubled(folder: Path) -> bool:
    return name_key(folder.name) == name_key(folder.parent.name)


def _arranges(folder: Path) -> bool:
    return bool(split_named(folder.name)) or container_subject(folder.name) is not None or _is_doubled(folder)


def _find_splits(folders: list[Path]) -> dict[Path, str]:
    """Return the folders that are named as splits. With other words in its name, a split needs a namesake."""
    parsed = {folder: name for folder in folders if (name := parse_split_name(folder.name))}
    splits_by_rest: dict[str, set[str]] = {}
    for name in parsed.values():
        splits_by_rest.setdefault(name.rest, set()).add(name.split)
    return {folder: split for folder, (split, rest) in parsed.items() if not rest or len(splits_by_rest[rest]) > 1}
