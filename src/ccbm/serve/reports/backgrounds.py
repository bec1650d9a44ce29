"""Reasons that keep pointing at the background."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.onnx_io.contract import MAPS_OUTPUT
from ccbm.serve.model import Outputs
from ccbm.serve.reports.evidence import Evidence

_MAIN_REASONS = 3
_MIN_IMAGES = 4
_MIN_SHARE = 0.6
_MAX_FINDINGS = 4


@dataclass(frozen=True)
class Background:
    """A phrase that is a main reason for `total` images, and lights the background in `count` of them."""

    phrase: str
    count: int
    total: int


def lights_the_rim(grid: Floats) -> bool:
    height, width = grid.shape
    middle = np.zeros(grid.shape, bool)
    middle[height // 4 : height - height // 4, width // 4 : width - width // 4] = True
    return not middle.all() and bool(grid[~middle].mean() > grid[middle].mean() + 0.1)


class Backgrounds:
    """Counts, for each phrase, the images in which it is a main reason and those in which it lights the background."""

    def __init__(self, phrases: list[str]) -> None:
        self._phrases = phrases
        self._totals: Counter[str] = Counter()
        self._strays: Counter[str] = Counter()
        self.images = 0

    def add(self, outputs: Outputs, evidence: Evidence) -> list[str]:
        """Take in one image, and return the phrases that light its background."""
        ids = {int(evidence.ids[at]) for at in evidence.reasons[:_MAIN_REASONS] if evidence.distances[at] >= 0}
        maps = zip(outputs["top_concepts"].tolist(), outputs.get(MAPS_OUTPUT, ()), strict=False)
        grids = {self._phrases[concept_id]: grid for concept_id, grid in maps if concept_id in ids}
        strays = [phrase for phrase, grid in grids.items() if lights_the_rim(grid)]
        self.images += bool(grids)
        self._totals.update(grids.keys())
        self._strays.update(strays)
        return strays

    def worst(self) -> list[Background]:
        """The phrases that do so in most of their images, the commonest first."""
        found = [Background(phrase, count, self._totals[phrase]) for phrase, count in self._strays.most_common()]
        return [one for one in found if one.count >= max(_MIN_IMAGES, _MIN_SHARE * one.total)][:_MAX_FINDINGS]
