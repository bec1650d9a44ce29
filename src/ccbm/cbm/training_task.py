"""What a strategy is given to learn one task from. It never holds test data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.edits import Edit
from ccbm.core.arrays import Floats, Integers


@dataclass(frozen=True)
class EmbeddedImages:
    """N images of one task. `labels` count from 0 within the task.

    `features` (N x D) feed the model. `embeddings` (N x E) are the encoder's, where a separate
    backbone made the features.
    """

    features: Floats
    labels: Integers
    embeddings: Floats | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "EmbeddedImages":
        return EmbeddedImages(
            self.features[rows], self.labels[rows], None if self.embeddings is None else self.embeddings[rows]
        )

    @property
    def encoded(self) -> Floats:
        """The encoder's embeddings, wherever they are."""
        return self.features if self.embeddings is None else self.embeddings


def concatenate_images(parts: Sequence[EmbeddedImages], classes: Sequence[int]) -> EmbeddedImages:
    """The images of several tasks, each with so many `classes`, labelled among all of them."""
    starts = np.cumsum([0, *classes[:-1]])
    return EmbeddedImages(
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.labels + start for part, start in zip(parts, starts, strict=True)]),
        None if parts[0].embeddings is None else np.concatenate([part.encoded for part in parts]),
    )


@dataclass(frozen=True)
class FitOptions:
    """What bounds a fit. `texts` has the text embedding of every concept that may need a new row."""

    texts: dict[str, Floats]
    edits: Sequence[Edit] = ()
    concepts_per_class: int = 10
    seed: int = 0


@dataclass(frozen=True)
class TrainingTask:
    """One task: its classes, in order, with the concepts that each has `owned`, and their images.

    Choices are made by learning from `fitting` and measuring on `validation`. The model is then
    learned from `final`, which takes in `validation` unless that has to stand in for test data.
    `history` loads the lessons of earlier tasks, for a strategy that needs their images again.
    `names` has the text embeddings of earlier classes' names, for one that selects its concepts.
    `known` are the model's labels of earlier classes that get more images. Their labels here follow the new classes'.
    """

    owned: dict[str, list[str]]
    fitting: EmbeddedImages
    validation: EmbeddedImages
    final: EmbeddedImages
    rules: FitOptions
    history: Callable[[], list["TrainingTask"]] = list
    names: dict[str, Floats] = field(default_factory=dict)
    known: Sequence[int] = ()

    def targets(self, earlier_classes: int) -> Integers:
        """The model's label for each of the lesson's."""
        return np.array([*range(earlier_classes, earlier_classes + len(self.owned)), *self.known], np.int64)


@dataclass(frozen=True)
class ValidationResult:
    """A model on validation images that it had not seen: which it got `right`, and its scores of `concepts`."""

    right: NDArray[np.bool_]
    concepts: list[str]
    scores: Floats


@dataclass(frozen=True)
class Schedule:
    """The settings of `descent.descend`. One set serves all data."""

    steps: int = 200
    samples_per_class: int = 32
    head_rate: float = 0.1
    row_rate: float = 0.003
    anchor: float = 3.0
    least_correlation: float = 0.97
    weight_decay: float = 0.005
