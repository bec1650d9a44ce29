"""The two layers of a paper's model, on the method's own scale and before any ban."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.edits import all_concepts
from ccbm.cbm.model import Bottleneck
from ccbm.core.arrays import Floats


@dataclass(frozen=True)
class Layers(Bottleneck):
    """Concept rows and a head, with `logits = scores @ weights.T + biases`.

    A class may weight any concept. `owned` (C x K) marks those that it proposed.
    """

    weights: Floats
    biases: Floats
    owned: NDArray[np.bool_]

    @classmethod
    def empty(cls, width: int) -> "Layers":
        rows, weights, none = (np.zeros(shape, np.float32) for shape in ((0, width), (0, 0), 0))
        return cls([], rows, none, weights, none, weights.astype(bool))

    def grow(self, owned: dict[str, list[str]], repeats: bool = True) -> "Layers":
        """Pad with zeros for more classes and their concepts. With `repeats`, a known concept gets a second row."""
        added = [text for text in all_concepts(owned) if repeats or text not in self.concepts]
        classes, concepts = (0, len(owned)), (0, len(added))
        marks = np.pad(self.owned, (classes, concepts))
        latest = {text: index for index, text in enumerate(self.concepts + added)}
        for row, texts in enumerate(owned.values(), start=len(self.owned)):
            marks[row, [latest[text] for text in texts]] = True
        return Layers(
            self.concepts + added,
            np.pad(self.rows, (concepts, (0, 0))),
            np.pad(self.offsets, concepts),
            np.pad(self.weights, (classes, concepts)),
            np.pad(self.biases, classes),
            marks,
        )

    def keep(self, kept: NDArray[np.bool_]) -> "Layers":
        """Keep only the concepts that `kept` marks."""
        concepts = [text for text, keep in zip(self.concepts, kept, strict=True) if keep]
        return Layers(
            concepts, self.rows[kept], self.offsets[kept], self.weights[:, kept], self.biases, self.owned[:, kept]
        )
