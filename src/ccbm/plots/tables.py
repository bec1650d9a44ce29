"""Results as tables, which a notebook shows and pandas can take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Table:
    """Rows under `columns`, of which there are `length` if `rows` is lazy. The column `bars` is also drawn.

    `notes` stand below, a line each. With `indexed`, the first column names the rows.
    """

    title: str
    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]
    notes: Sequence[str] = ()
    bars: str | None = None
    indexed: bool = False
    length: int | None = None

    def to_frame(self) -> Any:
        import pandas

        frame = pandas.DataFrame(list(self.rows), columns=list(self.columns))
        return frame.set_index(self.columns[0]) if self.indexed else frame

    def to_html(self) -> str:
        """Return the first rows as HTML that needs no script or style sheet, and suits light and dark themes."""
        from ccbm.plots.pages import render

        rows = list(islice(self.rows, _ROWS_SHOWN if self.length is not None else None))
        length = self.length or len(rows)
        rows = rows[:_ROWS_SHOWN]
        omitted = length - len(rows)
        bar_column = None if self.bars is None else self.columns.index(self.bars)
        bars = [] if bar_column is None else _scale_bars([row[bar_column] for row in rows])
        numeric = [any(isinstance(row[i], int | float) for row in rows) for i in range(len(self.columns))]
        cells = [list(map(_format_cell, row)) for row in rows]
        values = {"cells": cells, "numeric": numeric, "bar_column": bar_column, "bars": bars, "omitted": omitted}
        return "".join(render("ccbm.plots", "table.html", (), table=self, **values))

    def plot(self) -> "Figure":
        """Draw the column `bars` against the first."""
        from ccbm.plots.figures import draw_bars

        assert self.bars is not None
        column = self.columns.index(self.bars)
        return draw_bars(self.title, self.bars, [(str(row[0]), row[column]) for row in self.rows])


class Tabular:
    """A result that a notebook shows as a table."""

    def _table(self) -> Table:
        raise NotImplementedError

    def to_frame(self) -> Any:
        """Turn the result into the table that a notebook shows.

        Returns:
            A pandas DataFrame with all of the table's rows.
        """
        return self._table().to_frame()

    def _repr_html_(self) -> str:
        return self._table().to_html()


def _scale_bars(values: list[float]) -> list[tuple[float, float, bool]]:
    """Return each bar's start and length in percent of the column, and whether it is negative."""
    low = min([0, *values])
    high = max([0, *values])
    scale = 100 / ((high - low) or 1)
    return [((min(value, 0) - low) * scale, abs(value) * scale, value < 0) for value in values]


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.{1 if abs(value) >= 10 else 3}f}"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
