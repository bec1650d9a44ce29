"""Many predictions at once, with the full matrices of their probabilities and concept scores."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.errors import ArgumentError
from ccbm.onnx_io.contract import Metadata
from ccbm.plots.tables import Table, Tabular
from ccbm.serve.batch import ImageResult
from ccbm.serve.inference import Failure
from ccbm.serve.model import Outputs
from ccbm.serve.reasoning import Prediction, Reasoner

_REASONS_IN_TABLE = 3


def name_concepts(metadata: Metadata) -> list[str]:
    """Give each concept score a name of its own. A phrase that has a second row is then "phrase (2)"."""
    seen: Counter[str] = Counter()
    names = []
    for phrase in metadata.concepts:
        seen[phrase] += 1
        names.append(phrase if seen[phrase] == 1 else f"{phrase} ({seen[phrase]})")
    return names


class Predictions(Sequence[Prediction | Failure], Tabular):
    """A `Prediction` or a `Failure` for each of N images, in order.

    Attributes:
        classes: The C classes that can be the label.
        concepts: The names of the K concept scores.
        probabilities: N x C, along `classes`. A failure's row is NaN.
        concept_scores: N x K, along `concepts`. A failure's row is NaN.
        truth: Each image's true class, or None where the data gave none.
    """

    _has_unnamed = False  # As in the pickles of earlier releases.

    def __init__(self, metadata: Metadata, reasoner: Reasoner, cases: Iterable[ImageResult]) -> None:
        active = metadata.active()
        self.classes, self.concepts = list(active.values()), name_concepts(metadata)
        self._has_unnamed = metadata.has_unnamed
        self._results: list[Prediction | Failure] = []
        self.truth: list[str | None] = []
        widths = {"probabilities": len(metadata.classes), "concept_scores": len(self.concepts)}
        missing: Outputs = {name: np.full(width, np.nan, np.float32) for name, width in widths.items()}
        rows: dict[str, list[Floats]] = {name: [] for name in widths}
        for case in cases:
            self._results.append(case.result)
            self.truth.append(case.truth)
            outputs = missing if case.outputs is None else reasoner.apply_overrides(case.outputs)
            for name, matrix in rows.items():
                matrix.append(outputs[name])
        probabilities, scores = (np.array(rows[name], np.float32).reshape(len(self), widths[name]) for name in widths)
        self.probabilities: Floats = probabilities[:, list(active)]
        self.concept_scores: Floats = scores

    @overload
    def __getitem__(self, index: int) -> Prediction | Failure: ...
    @overload
    def __getitem__(self, index: slice) -> list[Prediction | Failure]: ...
    def __getitem__(self, index: int | slice) -> Prediction | Failure | list[Prediction | Failure]:
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"<{self._describe()}>"

    @property
    def labels(self) -> list[str | None]:
        """Each image's label, or None for a failure."""
        return [result.label if isinstance(result, Prediction) else None for result in self._results]

    @property
    def accuracy(self) -> float | None:
        """The percentage of right labels among the usable images whose true class the model has, if there are any."""
        right = self._compare_with_truth()
        return 100 * sum(right) / len(right) if right else None

    @property
    def explained(self) -> float | None:
        """The percentage of the usable images whose label the concepts alone would give, if there are any."""
        flags = [result.explained for result in self._results if isinstance(result, Prediction)]
        return 100 * sum(flags) / len(flags) if flags else None

    def to_frame(self, values: Literal["reasons", "probabilities", "concept_scores"] = "reasons") -> Any:
        """Return a pandas DataFrame with a row an image: its label and first reasons, or one of the two matrices."""
        import pandas

        if values == "reasons":
            return super().to_frame()
        if values not in ("probabilities", "concept_scores"):
            raise ArgumentError(f'to_frame() takes "reasons", "probabilities" or "concept_scores", not {values!r}.')
        return pandas.DataFrame(
            getattr(self, values), columns=self.classes if values == "probabilities" else self.concepts
        )

    def _compare_with_truth(self) -> list[bool]:
        known = set(self.classes)
        return [
            label == truth for label, truth in zip(self.labels, self.truth, strict=True) if label and truth in known
        ]

    def _describe(self) -> str:
        right, failures = self._compare_with_truth(), self.labels.count(None)
        parts = [f"{len(self)} prediction{'s' * (len(self) != 1)}"]
        parts += [f"{sum(right)} of {len(right)} right ({self.accuracy:.1f}%)"] if right else []
        parts += [f"{self.explained:.1f}% explained"] if self.explained not in (None, 100) else []
        if unlearned := sum(map(bool, self.truth)) - sum(map(set(self.classes).__contains__, self.truth)):
            parts.append(f"{unlearned} of classes that the model lacks")
        return ", ".join(parts + ([f"{failures} failed"] if failures else []))

    def _table(self) -> Table:
        columns = ["path"] * any(result.path for result in self._results) + ["truth"] * any(self.truth)
        columns += ["label", "probability", "unknown", *(f"reason_{n + 1}" for n in range(_REASONS_IN_TABLE))]
        columns += ["error"] * (None in self.labels)
        columns += ["unnamed", "named_label", "explained"] * self._has_unnamed
        rows = (_list_cells(*pair, columns) for pair in zip(self._results, self.truth, strict=True))
        return Table(self._describe(), columns, rows, length=len(self))


def _list_cells(result: Prediction | Failure, truth: str | None, columns: list[str]) -> list[object]:
    cells = vars(result) | {"truth": truth}
    if isinstance(result, Prediction):
        cells |= {f"reason_{rank}": reason.describe() for rank, reason in enumerate(result.supporting, start=1)}
    return [cells.get(column) for column in columns]
