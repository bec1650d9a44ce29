"""CSV, TSV and JSON Lines as spreadsheets and people write them."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ccbm.core import limits
from ccbm.core.limits import parse_nested
from ccbm.core.names import name_key, tidy
from ccbm.errors import CcbmError

# A row that is not blank, with its line number and without empty cells at its end.
Row = tuple[int, list[str]]
Rows = list[Row]
# As `name_key`s, for lists, concept files and Parquet alike. Of several that a file has, the first here counts.
LABEL_COLUMNS = ("label", "class", "class name", "classes", "labels", "fine label", "category")
PATH_COLUMNS = ("path", "file path", "image path", "file name", "file", "image", "photo")
CONCEPT_COLUMNS = ("concept", "concepts")
ANSWER_COLUMNS = ("answer", "answers")
_TRUTHS = dict.fromkeys(("yes", "y", "true"), True) | dict.fromkeys(("no", "n", "false"), False)
_DELIMITERS = "\t;,"
_HEADER_ROWS = 100  # A header may stand below a title, but no further down than this.
_SAMPLE_ROWS = 10_000
_LINE = re.compile(r".*\n|.+")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    rf"""\s*[=+\-@\uff1d\uff0b\uff0d\uff20].* | [\t\r\n'].* | true | false
    | (?!(?:0|[1-9]\d{{0,10}})$) [$\u20ac\u00a3(]? [.,]? \d [\d\ .,:/-]* (?:e[+-]?\d+ | % | [ap]m | \))?
    | \d+ [\ /-]? {_MONTH} [\d\ /-]* | {_MONTH} [\ /-]? \d [\d\ ,/-]*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the position in `header` of the first of `names` that it has, by `name_key` and without spaces."""
    keys = [name_key(cell).replace(" ", "") if len(cell) <= limits.PHRASE.most else "" for cell in header]
    return next((keys.index(key) for name in names if (key := name.replace(" ", "")) in keys), None)


def has_subject_column(header: Sequence[str]) -> bool:
    """Say whether a table has a column that says which class or photo each row is about."""
    return find_column(header, (*LABEL_COLUMNS, *PATH_COLUMNS)) is not None


class ConceptColumns(NamedTuple):
    """The positions of the columns in a table of concepts."""

    class_name: int | None
    concept: int | None
    answer: int | None


def find_concept_columns(header: Sequence[str]) -> ConceptColumns:
    return ConceptColumns(*(find_column(header, names) for names in (LABEL_COLUMNS, CONCEPT_COLUMNS, ANSWER_COLUMNS)))


def pick_cells(cells: Sequence[str], columns: Sequence[int | None]) -> list[str]:
    """Return a row's cell in each of `columns`, which is empty where the table or the row lacks that column."""
    return ["" if column is None or column >= len(cells) else cells[column] for column in columns]


def trim_cells(row: Sequence[str]) -> list[str]:
    """Return a row without the spaces around its cells, and without empty cells at its end."""
    cells = list(map(str.strip, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells


@lru_cache(maxsize=256)
def read_truth(cell: str) -> bool | None:
    """Return what a cell of yes or no, true or false, or 1 or 0 says, and None for any other."""
    word = unicodedata.normalize("NFKC", cell[:30]).casefold().rstrip(".")
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(word.replace(",", ".")))
    return _TRUTHS.get(word)


def strip_decimal_zeros(cell: str) -> str:
    """Return an id as it was before a program made a float of it."""
    return re.sub(r"^(\d+)\.0+$", r"\1", cell)


def escape_for_spreadsheet(value: object) -> object:
    """Mark text with a leading apostrophe if a spreadsheet would take it for anything else."""
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.fullmatch(value) else value


def unescape_from_spreadsheet(cell: str) -> str:
    """Remove the mark of `escape_for_spreadsheet`. An apostrophe that it would not have added is part of the text."""
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell[1:]) else cell


def read_json_lines(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """Yield the number and the value of each line that is not blank."""
    for line, content in enumerate(split_lines(text, path), start=1):
        if content.isspace():
            continue
        try:
            yield line, parse_nested(content.lstrip("\ufeff").rstrip("\n"), f"{path}, line {line}")
        except ValueError as error:
            if len(content.strip()) > limits.PHRASE.most or tidy(content):
                raise CcbmError(f"{path}, line {line} is not JSON: {error}.") from error


def read_table(
    text: str, path: Path, required_columns: Sequence[Sequence[str]]
) -> tuple[list[str] | None, Iterator[Row]]:
    """Return a table's header and the rows below it, which are parsed as they are asked for.

    The header is the first row with a name for each of `required_columns`. Without such a row, all the rows are
    returned, cut at whichever delimiter cuts the most of the first ones.
    """
    text = re.sub(r"(?m)\Asep=.$|^```\w*$", "", text)  # Excel's hint, and the fences of a table pasted from a chat.
    for delimiter in _DELIMITERS:
        rows = _parse_rows(text, delimiter, path)
        with suppress(CcbmError):  # At the wrong delimiter, a wide table's row is one huge cell.
            for _, cells in islice(rows, _HEADER_ROWS):
                if all(find_column(cells, names) is not None for names in required_columns):
                    return cells, (row for row in rows if row[1] != cells)
    return None, _parse_rows(text, max(_DELIMITERS, key=lambda own: _count_cut_rows(text, own, path)), path)


def _count_cut_rows(text: str, delimiter: str, path: Path) -> int:
    count = 0
    with suppress(CcbmError):  # With the chosen delimiter, the fault comes up again.
        for _, cells in islice(_parse_rows(text, delimiter, path), _SAMPLE_ROWS):
            count += len(cells) > 1
    return count


def split_lines(text: str, path: Path) -> Iterator[str]:
    """Yield each line with its LF. `str.splitlines` would also cut at a U+2028 inside a string."""
    for line, match in enumerate(_LINE.finditer(text), start=1):
        if match.end() - match.start() > limits.LINE.most + 1:
            raise limits.LINE.error(f"{path}, line {line}")
        yield match[0]


def _parse_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(split_lines(text, path), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = trim_cells(row)
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:  # Lenient as it is, the reader objects only to a cell past its own limit.
        raise limits.CELL.error(f"{path}, line {reader.line_num}") from error
