"""The papers' Sankey diagram: concepts flow into a class, as wide as their weights."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ccbm.errors import CcbmError
from ccbm.plots.canvas import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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


@dataclass(frozen=True)
class Flow:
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
    with canvas(path, 5.4 * len(panels), height + 0.5) as figure:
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
    left, right = (height - sum(widths) - _GAP * (len(flows) - 1)) / 2, (height - sum(widths)) / 2
    axes.fill_between([1, 1.04], right, right + sum(widths), color="#1d2329")
    axes.text(1.08, height / 2, textwrap.fill(class_name, 12), va="center", fontweight="bold")
    across = np.linspace(0, 1, 40)
    for flow, width in zip(flows, widths, strict=True):
        colour, edge = _COLOURS[flow.origin][0], left + (right - left) * (3 * across**2 - 2 * across**3)
        axes.fill_between(across, edge, edge + width, color=colour, alpha=0.45, linewidth=0)
        axes.fill_between([-0.04, 0], left, left + width, color=colour, linewidth=0)
        name = textwrap.fill(flow.label, 30, max_lines=2, placeholder=" ...")
        axes.text(-0.36, left + width / 2, name, ha="right", va="center")
        axes.text(-0.07, left + width / 2, f"{abs(flow.weight):.3f}", ha="right", va="center", color="#555555")
        left, right = left + width + _GAP, right + width
