"""CSV, TSV and JSON Lines as spreadsheets and people write them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ccbm.core.names import name_key, tidy
from ccbm.errors import CcbmError

# Each row that is not blank, with its line number and without empty cells at its end.
Rows = list[tuple[int, list[str]]]
# As `name_key`s, for lists, concept files and Parquet alike. Of several that a file has, the first here counts.
LABEL_COLUMNS = ("label", "class", "class name", "classname", "classes", "labels", "fine label", "category")
PATH_COLUMNS = ("path", "file path", "filepath", "image path", "file name", "filename", "file", "image", "photo")
CONCEPT_COLUMNS = ("concept", "concepts")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    rf"""\s*[=+\-@\uff1d\uff0b\uff0d\uff20].* | [\t\r\n'].* | true | false
    | (?!(?:0|[1-9]\d{{0,10}})$) [$\u20ac\u00a3(]? [.,]? \d [\d\ .,:/-]* (?:e[+-]?\d+ | % | [ap]m | \))?
    | \d+ [\ /-]? {_MONTH} [\d\ /-]* | {_MONTH} [\ /-]? \d [\d\ ,/-]*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the position in `header` of the first of `names` that it has, matched by `name_key`."""
    keys = [name_key(cell) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


def pick_cells(cells: Sequence[str], columns: Sequence[int | None]) -> list[str]:
    """Return a row's cell in each of `columns`, which is empty where the table or the row lacks that column."""
    return ["" if column is None or column >= len(cells) else cells[column] for column in columns]


def escape_for_spreadsheet(value: object) -> object:
    """Mark text with a leading apostrophe if a spreadsheet would take it for anything else."""
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.fullmatch(value) else value


def unescape_from_spreadsheet(cell: str) -> str:
    """Remove the mark of `escape_for_spreadsheet`. An apostrophe that it would not have added is part of the text."""
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell[1:]) else cell


def read_json_lines(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """Yield the number and the value of each line that is not blank."""
    for line, content in enumerate(text.split("\n"), start=1):
        if tidy(content):
            try:
                yield line, json.loads(content.lstrip("\ufeff"))
            except (ValueError, RecursionError) as error:
                raise CcbmError(f"{path}, line {line} is not JSON: {error}.") from error


def read_table(text: str, path: Path, required_columns: Sequence[Sequence[str]]) -> tuple[list[str] | None, Rows]:
    """Return a table's header and the rows below it.

    The header is the first row with a name for each of `required_columns`. Without such a row, all the rows are
    returned, cut at whichever delimiter cuts the most of them.
    """
    text = re.sub(r"\Asep=.\n", "\n", text)
    try:
        tables = [_parse_rows(text, delimiter) for delimiter in "\t;,"]
    except csv.Error as error:
        raise CcbmError(f"{path} cannot be parsed: {error}.") from error
    for rows in tables:
        for position, (_, cells) in enumerate(rows[:100]):
            if all(find_column(cells, names) is not None for names in required_columns):
                return cells, [row for row in rows[position + 1 :] if row[1] != cells]
    return None, max(tables, key=lambda rows: sum(len(cells) > 1 for _, cells in rows))


def _parse_rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows
