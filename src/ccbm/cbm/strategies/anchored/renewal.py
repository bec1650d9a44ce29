"""Find the frozen rows that stand in the way of telling look-alikes apart.

Look-alikes tend to own the same phrases, and a row that was fitted before one of them came cannot know how they
differ. Such a phrase gets a new row beside the old one, tied to the same words.
"""

from collections.abc import Sequence

import numpy as np

from ccbm.cbm.model import Bottleneck
from ccbm.cbm.strategies.anchored.anchors import Anchor
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from ccbm.core.arrays import Floats
from ccbm.core.gaps import best_gap, nearest_rivals

_CLEAR_GAP = 6.0  # Between two classes' means, in standard deviations of the samples that are learned from.
_SHORTFALL = 0.8  # Of the gap that a direction without words could show.


def find_outdated(
    space: WhitenedClasses,
    frozen: Bottleneck,
    anchors: dict[str, Anchor],
    owned: list[list[str]],
    changed: Sequence[int],
) -> list[str]:
    """List the frozen phrases that a `changed` class shares with a look-alike, where their concepts hardly part them.

    A taught row stands for its answers, and is not renewed.
    """
    ids, covariance, outdated = frozen.latest_ids(), space.covariance(), dict[str, None]()

    def row_of(text: str) -> Floats:
        return anchors[text].row if text in anchors else space.whiten_rows(frozen.rows[ids[text]])

    for label, rival, widest in nearest_rivals(space.means, covariance, changed):
        shared = [text for text in owned[label] if text in owned[rival] and text not in anchors]
        if stale := [text for text in shared if frozen.basis(ids[text]) == "words" and text not in outdated]:
            rows = np.stack([row_of(text) for text in dict.fromkeys(owned[label] + owned[rival])])
            gap = best_gap(rows @ (space.means[label] - space.means[rival]), rows @ covariance @ rows.T)
            if gap < min(_CLEAR_GAP * space.spread, _SHORTFALL * widest):
                outdated |= dict.fromkeys(stale)
    return list(outdated)
