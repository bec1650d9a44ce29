"""Charts that are written to files: accuracy as classes are added, and the papers' Sankey diagram."""

import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ccbm.core.files import atomic_write
from ccbm.errors import CcbmError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_SUFFIXES = (".svg", ".png", ".pdf")
_MARKERS = "osD^vPX"  # Seven, against ten colours: no two of 70 curves look alike.
_MOST_TICKS = 12

Origin = Literal["own", "same task", "earlier task", "later task"]

MIN_WEIGHT = 0.05
_COLOURS: dict[Origin, tuple[str, str]] = {
    "own": ("#2f6db5", "the class's own concept"),
    "same task": ("#8b9096", "of another class in its task"),
    "earlier task": ("#d08c2e", "of an earlier task"),
    "later task": ("#3a9a5c", "of a later task"),
}
_GAP = 0.3  # Inches, as all heights here: room for two lines of a name.
_BANDS_HEIGHT = 2.0  # All of the heaviest panel's bands together.


@contextmanager
def _canvas(path: Path | None, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of `width` x `height` inches, and write it to any `path` once the block has drawn it."""
    if path and path.suffix.lower() not in _SUFFIXES:
        raise CcbmError(f"A picture's file name ends in {', '.join(_SUFFIXES)}, unlike {path}.")
    from ccbm.plots.figures import new_figure

    with new_figure(width, height) as figure:
        yield figure
        if path:
            with atomic_write(path) as draft, warnings.catch_warnings():
                if path.suffix.lower() == ".svg":
                    warnings.filterwarnings("ignore", "Glyph .* missing from font")
                figure.savefig(draft, dpi=150, bbox_inches="tight", facecolor="white")


@dataclass(frozen=True)
class Curve:
    """The mean accuracy after each task, and its standard deviation."""

    name: str
    means: list[float | None]
    spreads: list[float | None]


def draw_curves(curves: list[Curve], classes_per_task: list[int], path: Path) -> None:
    """Draw each strategy's accuracy against the number of classes learned, with a band for its spread."""
    classes = np.cumsum(classes_per_task)
    with _canvas(path, 6.5, 4.2) as figure:
        axes = figure.add_subplot(xlabel="Classes learned", ylabel="Accuracy on all classes so far, %")
        for index, curve in enumerate(curves):
            means = np.array(curve.means, float)
            spreads = np.nan_to_num(np.array(curve.spreads, float))
            (line,) = axes.plot(classes, means, marker=_MARKERS[index % len(_MARKERS)], markersize=4, label=curve.name)
            axes.fill_between(
                classes, means - spreads, means + spreads, color=line.get_color(), alpha=0.15, linewidth=0
            )
        axes.set_xticks(classes[:: math.ceil(len(classes) / _MOST_TICKS)])
        axes.set_ylim(0, 101)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


@dataclass(frozen=True)
class Flow:
    """One band of a Sankey diagram: a concept's weight for a class, and where the concept came from."""

    concept: str
    weight: float
    origin: Origin

    @property
    def label(self) -> str:
        return f"NOT {self.concept}" if self.weight < 0 else self.concept


def select_flows(flows: list[Flow], top: int) -> list[Flow]:
    """Select the `top` heaviest flows above the papers' minimum weight. If none is that heavy, the heaviest of all."""
    ranked = sorted(flows, key=lambda flow: -abs(flow.weight))
    return ([flow for flow in ranked if abs(flow.weight) > MIN_WEIGHT] or ranked)[:top]


def draw_sankey(class_name: str, panels: dict[str, list[Flow]], path: Path | None, top: int) -> "Figure":
    """Draw a class's diagram: one panel for each title, side by side and on one scale."""
    if top < 1:
        raise CcbmError(f"--top must be 1 or more, not {top}.")
    selected = {title: select_flows(flows, top) for title, flows in panels.items()}
    scale = _BANDS_HEIGHT / max(1e-9, *(sum(abs(flow.weight) for flow in flows) for flows in selected.values()))
    height = _BANDS_HEIGHT + _GAP * (max(map(len, selected.values())) + 1)
    with _canvas(path, 5.4 * len(panels), height + 0.5) as figure:
        from matplotlib.patches import Patch

        for index, (title, flows) in enumerate(selected.items()):
            axes = figure.add_axes((index / len(panels), 0, 1 / len(panels), height / (height + 0.5)))
            axes.set(xlim=(-1.6, 1.6), ylim=(height, 0))
            axes.set_title(title, fontweight="bold")
            axes.set_axis_off()
            _draw_panel(axes, class_name, flows, scale, height)
            omitted_weights = [flow.weight for flow in panels[title] if flow not in flows]
            if omitted_weights:
                total = np.abs(omitted_weights).sum()
                note = f"Not shown: {len(omitted_weights)} more, whose absolute weights add up to {total:.2f}"
                axes.text(0, height, note, ha="center", va="top", color="#555555")
        origins = {flow.origin for flows in selected.values() for flow in flows}
        legend_handles = [
            Patch(color=colour, label=text) for origin, (colour, text) in _COLOURS.items() if origin in origins
        ]
        if legend_handles:
            figure.legend(
                handles=legend_handles, loc="upper center", bbox_to_anchor=(0.5, -0.05), ncols=2, frameon=False
            )
    return figure


def _draw_panel(axes: "Axes", class_name: str, flows: list[Flow], scale: float, height: float) -> None:
    widths = [scale * abs(flow.weight) for flow in flows]
    left = (height - sum(widths) - _GAP * (len(flows) - 1)) / 2
    right = (height - sum(widths)) / 2
    axes.fill_between([1, 1.04], right, right + sum(widths), color="#1d2329")
    axes.text(1.08, height / 2, textwrap.fill(class_name, 12), va="center", fontweight="bold")
    across = np.linspace(0, 1, 40)
    for flow, width in zip(flows, widths, strict=True):
        colour = _COLOURS[flow.origin][0]
        edge = left + (right - left) * (3 * across**2 - 2 * across**3)
        axes.fill_between(across, edge, edge + width, color=colour, alpha=0.45, linewidth=0)
        axes.fill_between([-0.04, 0], left, left + width, color=colour, linewidth=0)
        name = textwrap.fill(flow.label, 30, max_lines=2, placeholder=" ...")
        axes.text(-0.36, left + width / 2, name, ha="right", va="center")
        axes.text(-0.07, left + width / 2, f"{abs(flow.weight):.3f}", ha="right", va="center", color="#555555")
        left = left + width + _GAP
        right = right + width
