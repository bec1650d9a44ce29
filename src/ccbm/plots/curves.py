"""Accuracy as classes are added."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ccbm.plots.canvas import canvas

_MARKERS = "osD^vPX"  # Seven, against ten colours: no two of 70 curves look alike.


@dataclass(frozen=True)
class Curve:
    """The mean accuracy after each task, and its standard deviation."""

    name: str
    means: list[float | None]
    spreads: list[float | None]


def draw_curves(curves: list[Curve], classes_per_task: list[int], path: Path) -> None:
    classes = np.cumsum(classes_per_task)
    with canvas(path, 6.5, 4.2) as figure:
        axes = figure.add_subplot(xlabel="Classes learned", ylabel="Accuracy on all classes so far, %")
        for index, curve in enumerate(curves):
            means, spreads = np.array(curve.means, float), np.nan_to_num(np.array(curve.spreads, float))
            (line,) = axes.plot(classes, means, marker=_MARKERS[index % len(_MARKERS)], markersize=4, label=curve.name)
            axes.fill_between(
                classes, means - spreads, means + spreads, color=line.get_color(), alpha=0.15, linewidth=0
            )
        axes.set_xticks(classes[:: -(-len(classes) // 12)])
        axes.set_ylim(0, 101)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
