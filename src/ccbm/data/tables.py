"""CSV and TSV as spreadsheets and people write them."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from ccbm.core.names import name_key
from ccbm.errors import CcbmError

# Each row that is not blank, with its line number and without empty cells at its end.
Rows = list[tuple[int, list[str]]]
# As `name_key`s, for lists, concept files and Parquet alike. Of several that a file has, the first here counts.
LABEL_COLUMNS = ("label", "class", "class name", "classname", "classes", "labels", "fine label", "category")


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the position in `header` of the first of `names` that it has, matched by `name_key`."""
    keys = [name_key(cell) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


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
