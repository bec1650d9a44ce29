"""What a report says of all its images together, gathered as they pass."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.onnx_io.contract import Metadata
from ccbm.serve.reasoning import Reason, Reasoner

_STRONGEST = 6
_CONFUSIONS = 10
_CONFUSION_REASONS = 4


@dataclass(frozen=True)
class Confusion:
    """`count` images of `truth` were labelled `label`. `reasons` are what gave `label` its lead on average."""

    truth: str
    label: str
    count: int
    reasons: list[Reason]


class Findings:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._ids = {name: label for label, name in metadata.active().items()}
        self._seen: Counter[int] = Counter()
        self._right: Counter[int] = Counter()
        self._mistakes: Counter[tuple[int, int]] = Counter()
        self._sums: dict[tuple[int, int], Floats] = {}
        self._best = np.full((len(metadata.concepts), _STRONGEST), -np.inf)
        self._best_rows = np.full(self._best.shape, -1)

    def add(self, row: int, label: str, truth: str | None, scores: Floats) -> None:
        better = np.flatnonzero(scores > self._best[:, -1])
        if len(better):
            self._best[better, -1], self._best_rows[better, -1] = scores[better], row
            order = np.argsort(-self._best[better], axis=1, kind="stable")
            for table in (self._best, self._best_rows):
                table[better] = np.take_along_axis(table[better], order, axis=1)
        if truth not in self._ids:
            return
        pair = self._ids[truth], self._ids[label]
        task = self._metadata.class_tasks[pair[0]]
        self._seen[task] += 1
        self._right[task] += truth == label
        if truth != label:
            self._mistakes[pair] += 1
            self._sums[pair] = self._sums.get(pair, 0.0) + scores[self._used(pair)].astype(np.float64)

    def _used(self, pair: tuple[int, int]) -> list[int]:
        return [index for label in pair for index in self._metadata.head.concept_ids[label]]

    def by_task(self) -> list[tuple[int, int, int]]:
        """Each task with its images, and how many of them are right."""
        return [(task, count, self._right[task]) for task, count in sorted(self._seen.items())]

    def confusions(self) -> list[Confusion]:
        classes, reasoner = self._metadata.classes, Reasoner(self._metadata, _CONFUSION_REASONS, None, False)
        found = []
        for (truth, label), count in self._mistakes.most_common(_CONFUSIONS):
            scores = np.zeros(len(self._metadata.concepts))
            scores[self._used((truth, label))] = self._sums[truth, label] / count
            found.append(Confusion(classes[truth], classes[label], count, reasoner.lead(scores, label, truth)[1]))
        return found

    def strongest(self) -> list[tuple[str, list[tuple[int, float]]]]:
        """Each concept that a class uses, with the rows that score highest and their scores."""
        first = {self._metadata.concepts[i]: i for i in sorted(set().union(*self._metadata.head.concept_ids))[::-1]}
        return [
            (text, [(int(row), round(float(score), 2)) for row, score in pairs if row >= 0])
            for text, index in sorted(first.items())
            for pairs in [zip(self._best_rows[index], self._best[index], strict=True)]
        ]
