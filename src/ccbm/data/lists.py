"""Lists of path and label, as CSV, TSV or JSON Lines."""

import json
import logging
import os
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ccbm.core.files import read_text
from ccbm.core.names import MARKER, name_key, tidy
from ccbm.data.examples import SPLIT_NAMES, Dataset, Example, Split, check_class_names, split_named
from ccbm.data.folders import IMAGE_SUFFIXES, rehash_files
from ccbm.data.tables import CLASS_HEADERS, Rows, column_of, read_table
from ccbm.errors import CcbmError, listing

log = logging.getLogger(__name__)

_PATH_HEADERS = ("path", "file path", "filepath", "image path", "file name", "filename", "file", "image", "photo")
_SPLIT_HEADERS = ("split", "subset")
_COLUMNS = (_PATH_HEADERS, CLASS_HEADERS, _SPLIT_HEADERS)
# A line's number, and its path, label and split. Any of the three may be empty.
_Entry = tuple[int, list[str]]


def is_list_file(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson") and not path.is_dir()


def splits_listed(path: Path) -> set[str]:
    return {name_key(split) for _, (_, _, split) in _entries(path)}


def read_rows(path: Path, split: Split) -> list[tuple[Path, str | None]]:
    """Each image, with its label if it has one. Where a column tells splits apart, those of `split`."""
    entries = _entries(path)
    splits = {name_key(own) for _, (_, _, own) in entries}
    if len(splits) > 1:
        known = [name for names in SPLIT_NAMES.values() for name in names]
        for line, (_, _, own) in entries:
            if name_key(own) not in known:
                raise CcbmError(f"{path}, line {line}: the split {own!r} is none of {', '.join(known)}.")
        chosen = split_named(splits, split, path)
        entries = [(line, cells) for line, cells in entries if name_key(cells[2]) == chosen]
    rows, names_in = [], cache(_names_in)
    for line, (written, label, _) in entries:
        if not written or "\0" in written:
            raise CcbmError(f"{path}, line {line}: there is no path. The columns are path and label.")
        rows.append((_located(written, path.parent, names_in, f"{path}, line {line}"), tidy(label) or None))
    return rows


def read_list(path: Path, split: Split) -> Dataset:
    """Rows without a label are passed over. Of a class's spellings, the first counts."""
    rows = read_rows(path, split)
    spelling: dict[str, str] = {}
    listed = [Example(spelling.setdefault(name_key(label), label), "", photo) for photo, label in rows if label]
    if not listed:
        raise CcbmError(f"{path} has no labels. It needs the columns path and label.")
    if len(listed) < len(rows):
        log.warning("Passing over %d rows without a label in %s.", len(rows) - len(listed), path)
    classes = sorted(spelling.values())  # As class folders are, so that the order of the rows changes nothing.
    check_class_names(classes, path)
    return Dataset(classes, rehash_files(list(dict.fromkeys(listed))))


def _entries(path: Path) -> list[_Entry]:
    text = read_text(path)
    entries = _from_table(text, path) if path.suffix.lower() in (".csv", ".tsv") else _from_lines(text, path)
    if not entries:
        raise CcbmError(f"{path} lists no images. It needs the columns path and label.")
    return entries


def _picked(cells: list[str], columns: list[int | None]) -> list[str]:
    return ["" if column is None or column >= len(cells) else cells[column] for column in columns]


def _from_lines(text: str, path: Path) -> list[_Entry]:
    entries = []
    for line, content in enumerate(text.split("\n"), start=1):
        if not tidy(content):
            continue
        try:
            row = json.loads(content.lstrip("\ufeff"))
        except ValueError as error:
            raise CcbmError(f"{path}, line {line} is not JSON: {error}.") from error
        if not isinstance(row, dict):
            raise CcbmError(f'{path}, line {line} must be an object such as {{"path": "a.jpg", "label": "Lemon"}}.')
        values, columns = list(row.values()), [column_of(list(row), names) for names in _COLUMNS]
        if any(isinstance(values[column], list | dict) for column in columns if column is not None):
            raise CcbmError(f"{path}, line {line}: an image has one path and one label, each a string.")
        entries.append((line, _picked(["" if value is None else str(value).strip() for value in values], columns)))
    return entries


def _from_table(text: str, path: Path) -> list[_Entry]:
    header, rows = read_table(text, path, _COLUMNS[:2])
    if header:
        columns, width = [column_of(header, names) for names in _COLUMNS], len(header)
    else:
        rows, columns, width = _without_header(rows, path)
    for line, cells in rows:
        if len(cells) > width:
            raise CcbmError(
                f"{path}, line {line}: {len(cells)} cells where {width} are expected. "
                'Use the header "path,label", and quote a cell that has a comma.'
            )
    return [(line, _picked(cells, columns)) for line, cells in rows]


def _without_header(rows: Rows, path: Path) -> tuple[Rows, list[int | None], int]:
    """One or two columns, from the first row that names an image. That tells which column has the paths."""
    for position, (_, cells) in enumerate(rows):
        for column, cell in enumerate(cells[:2]):
            if Path(cell).suffix.lower() in IMAGE_SUFFIXES:
                return rows[position:], [column, 1 - column, None], 2
    raise CcbmError(f'{path} has no header "path,label", and no row that starts with an image and its label.')


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _names_in(folder: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in folder.iterdir() if folder.is_dir() else ():
        found.setdefault(_loose(entry.name), []).append(entry.name)
    return found


def _located(written: str, folder: Path, names_in: Callable[[Path], dict[str, list[str]]], where: str) -> Path:
    """The file that is meant. A list made on another system may differ in slashes, letter case and Unicode form."""
    if os.path.exists(folder / written):  # noqa: PTH110 - `Path.exists` raises on a name that is too long
        return folder / written
    plain = Path(written.replace("\\", "/"))
    for relative in (plain, Path(MARKER.sub("", str(plain)))):
        found = folder
        for part in relative.parts:
            if not os.path.exists(found / part):  # noqa: PTH110
                names = names_in(found).get(_loose(part))
                if not names:
                    break
                if len(names) > 1:
                    raise CcbmError(f"{where}: {part} could be any of {listing(sorted(names))}. Spell it exactly.")
                part = names[0]
            found /= part
        else:
            return found
    return folder / plain
