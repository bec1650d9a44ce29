"""Concepts from a CSV or TSV file: a row for each pair or each class, a column for each class, or a plain list."""

from collections.abc import Container, Iterable
from pathlib import Path

from ccbm.core.names import name_key
from ccbm.data.tables import (
    ANSWER_COLUMNS,
    CONCEPT_COLUMNS,
    LABEL_COLUMNS,
    Row,
    Rows,
    find_column,
    pick_cells,
    read_table,
    read_truth,
)
from ccbm.errors import CcbmError

_ADVICE = 'Put one class and one concept in each row, under the header "class,concept"'
_SAMPLE_ROWS = 1000


def parse_concept_table(text: str, path: Path, classes: Container[str]) -> dict[str, list[str]] | list[str]:
    """Return the phrases as written. Without a header, the known `classes` tell which way the table runs."""
    header, body = read_table(text, path, (LABEL_COLUMNS, CONCEPT_COLUMNS))
    if header:
        class_column, concept_column = (find_column(header, names) or 0 for names in (LABEL_COLUMNS, CONCEPT_COLUMNS))
        if (answer_column := find_column(header, ANSWER_COLUMNS)) is not None:
            body = (_refuse_denial(row, answer_column, path) for row in body)
        return _read_pairs(body, class_column, concept_column, len(header), path)
    rows = list(body)
    start = next((position for position, (_, cells) in enumerate(rows) if len(cells) > 1), None)
    if start is None:
        return _read_column([cells[0] for _, cells in rows], path)
    return _read_unnamed_columns(rows[start:], path, classes)


def _refuse_denial(row: Row, column: int, path: Path) -> Row:
    if (answer := pick_cells(row[1], [column])[0]) and not read_truth(answer):
        raise _answers_error(path, row[0], answer)
    return row


def _answers_error(path: Path, line: int, answer: str) -> CcbmError:
    return CcbmError(
        f"{path}, line {line}: {answer!r:.60} is an answer, and a concepts file holds only what is true. "
        f"To use answers, run: cc concepts teach {path}"
    )


def _read_column(cells: list[str], path: Path) -> list[str]:
    if find_column(cells[:1], LABEL_COLUMNS) is not None:
        raise CcbmError(f"{path} has a column of classes, but none of concepts.")
    if (position := find_column(cells[:_SAMPLE_ROWS], CONCEPT_COLUMNS)) is None:
        return cells
    return [cell for cell in cells[position:] if cell != cells[position]]


def _read_unnamed_columns(rows: Rows, path: Path, classes: Container[str]) -> dict[str, list[str]]:
    """Read a table that lacks the header `class,concept`, by where its classes stand."""
    sample = [cells for _, cells in rows[:_SAMPLE_ROWS]]
    for position, cells in enumerate(sample):
        if find_column(cells[:1], LABEL_COLUMNS) is not None and len(cells) > 1 and cells[0] not in classes:
            return _read_class_rows(rows[position + 1 :], path)
    across = [sum(cell in classes for cell in set(cells)) for cells in sample]
    first, second = (sum(pick_cells(cells, [column])[0] in classes for cells in sample) for column in (0, 1))
    if max(across) > 1 and max(across) > max(first, second):
        return _read_class_columns(rows[across.index(max(across)) :], path)
    repeats = len({name_key(cells[0]) for cells in sample}) < len(sample)
    if across[0] == sum(across) == 1 and len(sample) > 1 and not repeats:
        raise CcbmError(
            f"{path} has no header, and its classes could be its first row or its first column. "
            f"{_ADVICE}, or add the other classes to the project first."
        )
    if second > first:
        return _read_pairs(rows, 1, 0, 2, path)
    # Where a class has several rows, a third cell is the rest of a concept with a comma.
    return _read_class_rows(rows, path) if first and not repeats else _read_pairs(rows, 0, 1, 2, path)


def _read_pairs(
    rows: Iterable[Row], class_column: int, concept_column: int, width: int, path: Path
) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for line, cells in rows:
        if len(cells) > width:
            raise CcbmError(
                f"{path}, line {line}: {len(cells)} cells where {width} are expected. "
                f"{_ADVICE}, and quote a concept that has a comma."
            )
        _add(table, *pick_cells(cells, (class_column, concept_column)), path=path, line=line)
    return table


def _read_class_rows(rows: Rows, path: Path) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for line, (name, *phrases) in rows:
        for phrase in phrases:
            if read_truth(phrase) is not None or phrase.rstrip("%").replace(".", "").isdigit():
                raise _answers_error(path, line, phrase)
            _add(table, name, phrase, path=path, line=line)
    return table


def _read_class_columns(rows: Rows, path: Path) -> dict[str, list[str]]:
    (_, header), *body = rows
    table: dict[str, list[str]] = {}
    first_column = next(column for column, name in enumerate(header) if name)  # Row numbers may stand before it.
    for line, cells in (row for row in body if row[1] != header):
        for column, phrase in enumerate(cells[first_column:], first_column):
            _add(table, pick_cells(header, [column])[0], phrase, path=path, line=line)
    return table


def _add(table: dict[str, list[str]], name: str, phrase: str, *, path: Path, line: int) -> None:
    if phrase and not name:
        raise CcbmError(f"{path}, line {line}: the concept {phrase!r:.60} has no class.")
    if name:
        table.setdefault(name, []).append(phrase)
