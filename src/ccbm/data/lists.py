"""Lists of path and label, as CSV, TSV or JSON Lines."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from ccbm.core import limits
from ccbm.core.files import read_text
from ccbm.core.names import LIST_MARKER, name_key, tidy
from ccbm.data.examples import SPLIT_NAMES, Dataset, Example, Split, check_class_names, match_split_name
from ccbm.data.folders import IMAGE_SUFFIXES, rehash_files
from ccbm.data.tables import LABEL_COLUMNS, PATH_COLUMNS, Row, find_column, pick_cells, read_json_lines, read_table
from ccbm.errors import CcbmError, listing

log = logging.getLogger(__name__)

_SPLIT_COLUMNS = ("split", "subset")
_COLUMNS = (PATH_COLUMNS, LABEL_COLUMNS, _SPLIT_COLUMNS)
_NEVER_IN_PATHS = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # The other surrogates stand for undecodable bytes.
# A line's number, and its path, label and split. Any of the three may be empty.
_Entry = tuple[int, list[str]]


def is_list_file(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson") and not path.is_dir()


def list_splits(path: Path) -> set[str]:
    return _split_keys(_read_entries(path))


def _split_keys(entries: list[_Entry]) -> set[str]:
    return set(map(name_key, {split for _, (_, _, split) in entries}))


def read_list_rows(path: Path, split: Split) -> list[tuple[Path, str | None]]:
    """Read each image's path, and its label if it has one. Where a column tells splits apart, read only `split`."""
    entries = _read_entries(path)
    splits = _split_keys(entries)
    if len(splits) > 1:
        valid_names = [name for names in SPLIT_NAMES.values() for name in names]
        for line, (_, _, row_split) in entries:
            if name_key(row_split) not in valid_names:
                raise CcbmError(f"{path}, line {line}: the split {row_split!r} is none of {', '.join(valid_names)}.")
        split_name = match_split_name(splits, split, path)
        entries = [(line, cells) for line, cells in entries if name_key(cells[2]) == split_name]
    rows, index_folder = [], cache(_index_folder)
    for line, (listed_path, label, _) in entries:
        if not listed_path or _NEVER_IN_PATHS.search(listed_path):
            raise CcbmError(f"{path}, line {line}: there is no path. The columns are path and label.")
        rows.append((_locate_file(listed_path, path.parent, index_folder, f"{path}, line {line}"), tidy(label) or None))
    return rows


def read_list(path: Path, split: Split) -> Dataset:
    """Read a list as a dataset. Rows without a label are passed over. Of a class's spellings, the first counts."""
    rows = read_list_rows(path, split)
    spellings: dict[str, str] = {}
    examples = [Example(spellings.setdefault(name_key(label), label), "", photo) for photo, label in rows if label]
    if not examples:
        raise CcbmError(f"{path} has no labels. It needs the columns path and label.")
    if len(examples) < len(rows):
        log.warning("Passing over %d rows without a label in %s.", len(rows) - len(examples), path)
    classes = sorted(spellings.values())  # As class folders are, so that the order of the rows changes nothing.
    check_class_names(classes, path)
    return Dataset(classes, rehash_files(list(dict.fromkeys(examples))))


def _read_entries(path: Path) -> list[_Entry]:
    parse = _parse_table if path.suffix.lower() in (".csv", ".tsv") else _parse_json_lines
    entries: list[_Entry] = []
    labels: dict[str, str] = {}
    for line, (listed_path, label, split) in parse(read_text(path, limits.LIST_FILE), path):
        if label not in labels:
            limits.CLASS_NAME.check_length(label, f"{path}, line {line}")
            if label and len(labels) - ("" in labels) >= limits.CLASSES.most:
                raise limits.CLASSES.error(path)
        entries.append((line, [listed_path, labels.setdefault(label, label), split[: limits.CLASS_NAME.most]]))
    if not entries:
        raise CcbmError(f"{path} lists no images. It needs the columns path and label.")
    return entries


@lru_cache(maxsize=16)  # The rows of JSON Lines repeat their keys.
def _find_columns(header: tuple[str, ...]) -> list[int | None]:
    return [find_column(header, names) for names in _COLUMNS]


def _parse_json_lines(text: str, path: Path) -> Iterator[_Entry]:
    for line, row in read_json_lines(text, path):
        if not isinstance(row, dict):
            raise CcbmError(f'{path}, line {line} must be an object such as {{"path": "a.jpg", "label": "Lemon"}}.')
        values = list(row.values())
        cells = [None if column is None else values[column] for column in _find_columns(tuple(row))]
        if any(isinstance(cell, list | dict) for cell in cells):
            raise CcbmError(f"{path}, line {line}: an image has one path and one label, each a string.")
        yield line, ["" if cell is None else str(cell).strip() for cell in cells]


def _parse_table(text: str, path: Path) -> Iterator[_Entry]:
    header, rows = read_table(text, path, _COLUMNS[:2])
    if header:
        columns, width = _find_columns(tuple(header)), len(header)
    else:
        rows, columns, width = _guess_columns(rows, path)
    for line, cells in rows:
        if len(cells) > width:
            raise CcbmError(
                f"{path}, line {line}: {len(cells)} cells where {width} are expected. "
                'Use the header "path,label", and quote a cell that has a comma.'
            )
        yield line, pick_cells(cells, columns)


def _guess_columns(rows: Iterator[Row], path: Path) -> tuple[Iterator[Row], list[int | None], int]:
    """Return the rows, columns and width of a list that has no header.

    It has one or two columns, and starts at the first row that names an image, which tells the column of paths.
    """
    for line, cells in rows:
        for column, cell in enumerate(cells[:2]):
            if "." in cell and Path(cell).suffix.lower() in IMAGE_SUFFIXES:
                return chain([(line, cells)], rows), [column, 1 - column, None], 2
    raise CcbmError(f'{path} has no header "path,label", and no row that starts with an image and its label.')


def _file_name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _index_folder(folder: Path) -> dict[str, list[str]]:
    names_by_key: dict[str, list[str]] = {}
    for entry in folder.iterdir() if folder.is_dir() else ():
        names_by_key.setdefault(_file_name_key(entry.name), []).append(entry.name)
    return names_by_key


def _locate_file(
    listed_path: str, folder: Path, index_folder: Callable[[Path], dict[str, list[str]]], location: str
) -> Path:
    """Find the file that a list means. One made on another system may differ in slashes, case and Unicode form."""
    limits.PATH.check_length(listed_path, location)
    if os.path.exists(folder / listed_path):  # noqa: PTH110 - `Path.exists` raises on a name that is too long
        return folder / listed_path
    with_slashes = Path(listed_path.replace("\\", "/"))
    for relative in (with_slashes, Path(LIST_MARKER.sub("", str(with_slashes)))):
        resolved = folder
        for component in relative.parts:
            if not os.path.exists(resolved / component):  # noqa: PTH110
                names = index_folder(resolved).get(_file_name_key(component))
                if not names:
                    break
                if len(names) > 1:
                    raise CcbmError(
                        f"{location}: {component} could be any of {listing(sorted(names))}. Spell it exactly."
                    )
                component = names[0]
            resolved /= component
        else:
            return resolved
    return folder / with_slashes
