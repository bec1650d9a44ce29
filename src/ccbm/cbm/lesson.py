"""What a strategy is given to learn one task from. It never holds test data."""

from collections.abc import Sequence
from dataclasses import dataclass

from ccbm.arrays import Floats, Integers
from ccbm.cbm.edits import Edit


@dataclass(frozen=True)
class Embedded:
    """N images of one task. `labels` count from 0 within the task.

    `features` (N x D) feed the model. `embeddings` (N x E) are the encoder's, where a separate
    backbone made the features.
    """

    features: Floats
    labels: Integers
    embeddings: Floats | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Embedded":
        return Embedded(
            self.features[rows], self.labels[rows], None if self.embeddings is None else self.embeddings[rows]
        )

    @property
    def encoded(self) -> Floats:
        """The encoder's embeddings, wherever they are."""
        return self.features if self.embeddings is None else self.embeddings


@dataclass(frozen=True)
class Rules:
    """What bounds a fit. `texts` has the text embedding of every concept that may need a new row."""

    texts: dict[str, Floats]
    edits: Sequence[Edit] = ()
    concepts_per_class: int = 10
    seed: int = 0


@dataclass(frozen=True)
class Lesson:
    """One task: its classes, in order, with the concepts that each has `owned`, and their images.

    Choices are made by learning from `fitting` and measuring on `validation`. The model is then
    learned from `final`, which takes in `validation` unless that has to stand in for test data.
    """

    owned: dict[str, list[str]]
    fitting: Embedded
    validation: Embedded
    final: Embedded
    rules: Rules


@dataclass(frozen=True)
class Trial:
    """What a model that had not seen the validation images made of them: `labels`, and scores of `concepts`."""

    labels: Integers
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
