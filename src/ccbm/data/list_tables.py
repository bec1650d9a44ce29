"""A list's text as a table, whether it is CSV, JSON Lines or lines of path and label, with or without a header."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ccbm.core import limits
from ccbm.core.files import read_text
from ccbm.core.names import name_key, strip_list_marker
from ccbm.data.folders import IMAGE_SUFFIXES
from ccbm.data.layout import split_named
from ccbm.data.tables import LABEL_COLUMNS, PATH_COLUMNS, Row, find_column, read_json_lines, read_table, split_lines
from ccbm.errors import CcbmError

LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".lst", ".list")
IMAGE_COLUMNS = (
    *PATH_COLUMNS,
    *("paths", "file paths", "image paths", "file names", "files", "images", "img", "img path", "fname"),
    *("image name", "img name", "image file", "image file name", "image id", "img id", "id code"),
)
ID_COLUMNS = ("id", "name")  # Often something else, so any column of file names comes first.
NESTED = "\0"  # Stands for a JSON list or object. No text that is read holds it.
_SUFFIX = rf"(?i:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
_PATH_FIRST = re.compile(rf'"?(.*?{_SUFFIX})"?(?:\s+(.*))?')
_PATH_THEN_CELL = re.compile(rf'{_SUFFIX}"? *[,;\t]')
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_SAMPLE_ROWS = 100


@dataclass(frozen=True)
class ListTable:
    """A list's columns, and a function that parses its rows anew. A list with no `header` has path, label, split."""

    header: list[str] | None
    rows: Callable[[], Iterator[Row]]


def names_image(cell: str) -> bool:
    return f".{cell.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in cell


def read_list_table(path: Path, image_column: str | None = None) -> ListTable:
    text, suffix = read_text(path, limits.LIST_FILE), path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return _read_objects(text, path)
    if path.name == "train_test_split.txt" and path.with_name("images.txt").is_file():
        return _join_by_id(text, path)
    if _is_spaced(text, path):
        return _find_header(lambda: _cut_at_spaces(text, path), path, image_column, is_spaced=True)
    images = [name_key(image_column)] if image_column else [*IMAGE_COLUMNS, *ID_COLUMNS]
    for required in ((images, LABEL_COLUMNS), (images,)):
        header, _ = read_table(text, path, required)
        if header and (len(required) > 1 or len(header) > 1):
            return ListTable(header, lambda: read_table(text, path, required)[1])  # noqa: B023 - the loop ends here
    return _find_header(lambda: read_table(text, path, [()])[1], path, image_column, is_spaced=False)


def _read_objects(text: str, path: Path) -> ListTable:
    """Give each key a column. Keys that differ only in their spelling share one."""
    positions: dict[str, int] = {}
    columns: dict[str, int] = {}
    for line, row in read_json_lines(text, path):
        if not isinstance(row, dict):
            raise CcbmError(f'{path}, line {line} must be an object such as {{"path": "a.jpg", "label": "Lemon"}}.')
        for key in (key for key in row if key not in positions):
            positions[key] = columns.setdefault(name_key(key[: limits.PHRASE.most]), len(columns))
        limits.CLASSES.check(len(columns), path)
    header = list({column: key for key, column in reversed(positions.items())}.items())

    def rows() -> Iterator[Row]:
        for line, row in read_json_lines(text, path):
            assert isinstance(row, dict)
            cells = [""] * len(columns)
            for key, value in row.items():
                if value is not None:
                    cells[positions[key]] = NESTED if isinstance(value, list | dict) else str(value).strip()
            yield line, cells

    return ListTable([key for _, key in sorted(header)], rows)


def _join_by_id(text: str, path: Path) -> ListTable:
    """Read the splits of CUB-200-2011 and its kin, whose images have their paths in another file."""
    lines = (line.split(maxsplit=1) for line in read_text(path.with_name("images.txt")).split("\n"))
    paths = {cells[0]: cells[1].strip() for cells in lines if len(cells) == 2}
    rows = [(line, [paths.get(cells[0], cells[0]), *cells[1:]]) for line, cells in _cut_at_spaces(text, path)]
    return ListTable(["path", "is_training_image"], lambda: iter(rows))


def _is_spaced(text: str, path: Path) -> bool:
    """Whether spaces part the cells. A label may have a comma, so the mark that follows the path tells."""
    lines = [line.strip() for line in islice(split_lines(text, path), _SAMPLE_ROWS) if len(line) < limits.PATH.most]
    if any(map(_PATH_THEN_CELL.search, lines)):
        return False
    if any((match := _PATH_FIRST.fullmatch(line)) and match[2] for line in lines):
        return True
    delimited = sum(bool(re.search("[,;\t]", line)) for line in lines)
    return path.suffix.lower() not in (".csv", ".tsv") and 2 * delimited < sum(map(bool, lines))


def _cut_at_spaces(text: str, path: Path) -> Iterator[Row]:
    """Cut lines into words, but for a path that has an extension, which may have spaces too."""
    for line, content in enumerate(split_lines(text, path), start=1):
        if (content := content.strip()) and not content.startswith(("#", "```")):
            limits.CELL.check_length(content, f"{path}, line {line}")
            match = _PATH_FIRST.fullmatch(content)
            if match is None:
                yield line, strip_list_marker(content).split() or [content]
            elif match[2] is None and _NUMBER.fullmatch(content.split()[0]):
                yield line, content.split(maxsplit=1)
            else:
                yield line, [match[1], *(match[2] or "").split()]


def _find_header(rows: Callable[[], Iterator[Row]], path: Path, image_column: str | None, is_spaced: bool) -> ListTable:
    """Read a table from its first row that names an image. The row above is its header if it is as wide."""
    sample = [cells for _, cells in islice(rows(), _SAMPLE_ROWS)]
    names = [name_key(image_column)] if image_column else [*IMAGE_COLUMNS, *ID_COLUMNS]
    start = next((position for position, cells in enumerate(sample) if any(map(names_image, cells))), None)
    if start is None:
        start = int(bool(sample) and find_column(sample[0], names) is not None)
    header, body = sample[start - 1] if start else [], sample[start:]
    is_named = find_column(header, names) is not None or find_column(header, LABEL_COLUMNS) is not None
    if len(header) > 2 and (is_named or not is_spaced) and all(len(cells) <= len(header) for cells in body):
        return ListTable(header, lambda: islice(rows(), start, None))
    if is_named and not is_spaced:
        return ListTable(header, lambda: islice(rows(), start, None))
    column = next((position for position, cell in enumerate(body[0] if body else ()) if names_image(cell)), 0)
    has_splits = len(body) > 1 and all(len(cells) > max(column + 1, 2) and split_named(cells[-1]) for cells in body)

    def arrange() -> Iterator[Row]:
        for line, cells in islice(rows(), start, None):
            split = cells.pop() if has_splits and len(cells) > 2 else ""
            yield line, [*_pick_path_and_label(cells, column, is_spaced, f"{path}, line {line}"), split]

    return ListTable(None, arrange)


def _pick_path_and_label(cells: list[str], column: int, is_spaced: bool, place: str) -> tuple[str, str]:
    """Take the label from beside the path. Further numbers, such as a box's corners or a row's index, are left."""
    if column >= len(cells):
        return "", cells[0]
    label, *others = (cells[column - 1 :: -1] + cells[column + 1 :] if column else cells[1:]) or [""]
    if is_spaced and not _NUMBER.fullmatch(label):
        return cells[column], " ".join([label, *others]).strip('"')
    if all(map(_NUMBER.fullmatch, others)):
        return cells[column], label
    if is_spaced:
        return cells[column], " ".join([label, *others])
    raise CcbmError(
        f"{place}: {len(cells)} cells where 2 are expected. "
        'Use the header "path,label", and quote a cell that has a comma.'
    )
