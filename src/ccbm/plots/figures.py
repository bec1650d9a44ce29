"""Figures that a notebook shows without pyplot. Importing this imports matplotlib."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_POSITIVE = "#2f6db5"
_NEGATIVE = "#d08c2e"
_MOST_BARS = 30
_MOST_TASK_LINES = 10  # As many as matplotlib has colours.


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100, bbox_inches="tight", facecolor="white")
        return picture.getvalue()


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` x `height` inches to draw on. It needs no display, and changes no global setting."""
    # Names stay text: they are not read as formulas, and in SVG the viewer's fonts draw them.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}):
        yield NotebookFigure(figsize=(width, height))


def draw_bars(title: str, measure: str, bars: Sequence[tuple[str, float]]) -> Figure:
    """Draw named values as horizontal bars, from the top. Of very many, the largest in size are drawn."""
    largest = sorted(sorted(range(len(bars)), key=lambda index: -abs(bars[index][1]))[:_MOST_BARS])
    names = [textwrap.shorten(bars[index][0], 60, placeholder=" ...") for index in largest]
    values = [bars[index][1] for index in largest]
    omitted = f" (the {len(largest)} largest of {len(bars)})" if len(largest) < len(bars) else ""
    with new_figure(6.5, 1.1 + 0.28 * len(values)) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot(xlabel=measure + omitted, title=title)
        drawn = axes.barh(range(len(values)), values, color=[_NEGATIVE if v < 0 else _POSITIVE for v in values])
        axes.bar_label(drawn, fmt="%.2f", padding=3)
        axes.set_yticks(range(len(names)), names)
        axes.axvline(0, color="#555555", linewidth=0.8)
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def draw_accuracies(overall: Sequence[float | None], matrix: Sequence[Sequence[float | None]]) -> Figure:
    """Draw the accuracy on all tasks so far after each task, and that on each single task from its own on."""
    tasks = range(1, len(overall) + 1)
    with new_figure(6.5, 3.6) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot(xlabel="After task", ylabel="Accuracy, %")
        for task in tasks:
            column = [row[task - 1] for row in matrix[task - 1 :]]
            style = {"label": f"task {task}"} if len(tasks) <= _MOST_TASK_LINES else {"color": "#8b9096"}
            axes.plot(tasks[task - 1 :], _with_gaps(column), ".-", linewidth=1, alpha=0.7, **style)  # type: ignore[arg-type]
        axes.plot(tasks, _with_gaps(overall), "o-", color="#1d2329", linewidth=2, label="all tasks so far")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_ylim(0, 103)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return figure


def _with_gaps(values: Sequence[float | None]) -> list[float]:
    return [float("nan") if value is None else value for value in values]
