"""Find the files that a list means: from its own folder, or else anywhere among the dataset's images."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ccbm.core.names import LIST_MARKER, name_key
from ccbm.data.folders import search_images
from ccbm.data.layout import is_aside, split_in
from ccbm.data.tables import strip_decimal_zeros
from ccbm.errors import CcbmError, listing

_SAMPLE_ROWS = 200


class Listed(NamedTuple):
    """A row of a list. Its label and split may be empty."""

    line: int
    path: str
    label: str
    split: str


class _Match(NamedTuple):
    """An image that fits a listed path, if that counts from `base`, which are folders below the root."""

    path: Path
    base: tuple[str, ...]

    @property
    def split(self) -> str:
        return next(filter(None, map(split_in, self.base)), "")


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Finds listed files below `root`. A list made on another system may differ in slashes, case and Unicode form."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._names_by_folder: dict[Path, dict[str, list[str]]] = {}

    def locate(self, rows: Sequence[Listed], source: Path) -> list[Path]:
        """Return each row's file, or where it should have been.

        Only if most are not where the list says are they searched for, so a missing photo does not get a namesake.
        """
        found = [self.follow(row.path, source.parent, f"{source}, line {row.line}") for row in rows]
        sample = found[:: len(rows) // _SAMPLE_ROWS + 1]
        if 2 * sample.count(None) >= len(sample):
            found = [near or far for near, far in zip(found, self._search(rows, source), strict=True)]
        return [path or source.parent / row.path.replace("\\", "/") for path, row in zip(found, rows, strict=True)]

    def follow(self, listed_path: str, folder: Path, place: str) -> Path | None:
        """Return the file that a path leads to from `folder`, in any spelling. `place` is for messages."""
        path = folder / listed_path
        if os.path.isfile(path):  # noqa: PTH113 - `is_file` raises on a name too long
            return path
        for spelling in _spellings(listed_path):
            path = folder
            for component in Path(spelling).parts:
                names = self._names_like(component, path)
                if not names:
                    break
                if len(names) > 1:
                    raise CcbmError(f"{place}: {component} could be any of {listing(names)}. Spell it exactly.")
                path /= names[0]
            else:
                if not path.is_dir():
                    return path
        return None

    def _names_like(self, name: str, folder: Path) -> list[str]:
        if os.path.exists(folder / name):  # noqa: PTH110
            return [name]
        if folder not in self._names_by_folder:
            names = self._names_by_folder[folder] = {}
            for entry in sorted(folder.iterdir()) if folder.is_dir() and os.access(folder, os.R_OK) else ():
                names.setdefault(_fold(entry.name), []).append(entry.name)
        return self._names_by_folder[folder].get(_fold(name), [])

    @cached_property
    def _images_by_name(self) -> dict[str, list[tuple[Path, tuple[str, ...]]]]:
        """Index each image and its folders by its name, with and without the extension."""
        index: dict[str, list[tuple[Path, tuple[str, ...]]]] = {}
        for path in search_images(self.root):
            for name in (path.name, path.stem):
                index.setdefault(_fold(name), []).append((path, path.parts[len(self.root.parts) : -1]))
        return index

    def _match(self, listed_path: str) -> list[_Match]:
        """Return the images whose path ends as the listed one does, or is its end."""
        for spelling in _spellings(listed_path):
            *wanted, name = [_fold(part) for part in spelling.split("/") if part not in ("", ".", "..")] or [""]
            matches = [
                _Match(path, folders[: max(len(folders) - len(wanted), 0)])
                for path, folders in self._images_by_name.get(name, ())
                if all(_fold(one) == other for one, other in zip(reversed(folders), reversed(wanted), strict=False))
            ]
            if matches:
                return matches
        return []

    def _search(self, rows: Sequence[Listed], source: Path) -> list[Path | None]:
        matches = [self._match(row.path) for row in rows]
        hits = Counter(base for own in matches for base in {match.base for match in own})
        housed = {row.split for row, own in zip(rows, matches, strict=True) if row.split in {m.split for m in own}}
        found: list[Path | None] = []
        for row, own in zip(rows, matches, strict=True):
            if row.split and row.split in housed:  # Splits often number their photos alike.
                own = [match for match in own if match.split in (row.split, "")]
            ranks = [_rank(match, row, hits[match.base]) for match in own]
            highest = max(ranks, default=None)
            best = [match.path for match, rank in zip(own, ranks, strict=True) if rank == highest]
            if len(best) > 1:
                raise CcbmError(
                    f"{source}, line {row.line}: {row.path} could be any of "
                    f"{listing(path.relative_to(self.root) for path in best)}. "
                    f"Give it in full, or name the folder of the images as the data, with --labels {source}"
                )
            found.append(best[0] if best else None)
        return found


def _spellings(listed_path: str) -> list[str]:
    with_slashes = listed_path.replace("\\", "/")
    return list(dict.fromkeys([with_slashes, strip_decimal_zeros(LIST_MARKER.sub("", with_slashes))]))


def _rank(match: _Match, row: Listed, hits: int) -> tuple[int, ...]:
    """Rank namesakes: not a mask, in the row's split, in its class's folder, with most of the list, for training."""
    is_in_class = bool(row.label) and name_key(row.label) in map(name_key, match.base)
    is_image = is_in_class or not any(map(is_aside, match.base))
    return is_image, bool(row.split) and match.split == row.split, is_in_class, hits, match.split == "train"
