"""What a report says of all its images together, gathered as they pass."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.onnx_io.contract import Basis, Metadata
from ccbm.serve.reasoning import Reason, Reasoner

_IMAGES_PER_CONCEPT = 6
_MAX_CONFUSIONS = 10
_CONFUSION_REASONS = 4


@dataclass(frozen=True)
class Confusion:
    """A frequent mistake: `count` images of `truth` were labelled `label`.

    `reasons` are what gave `label` its lead on average.
    """

    truth: str
    label: str
    count: int
    reasons: list[Reason]


class Findings:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._class_ids = {name: label for label, name in metadata.active().items()}
        self._images_by_task: Counter[int] = Counter()
        self._correct_by_task: Counter[int] = Counter()
        self._mistakes: Counter[tuple[int, int]] = Counter()
        self._score_sums: dict[tuple[int, int], Floats] = {}
        self._top_scores = np.full((len(metadata.concepts), _IMAGES_PER_CONCEPT), -np.inf)
        self._top_rows = np.full(self._top_scores.shape, -1)

    def add(self, row: int, label: str, truth: str | None, scores: Floats) -> None:
        better = np.flatnonzero(scores > self._top_scores[:, -1])
        if len(better):
            self._top_scores[better, -1], self._top_rows[better, -1] = scores[better], row
            order = np.argsort(-self._top_scores[better], axis=1, kind="stable")
            for table in (self._top_scores, self._top_rows):
                table[better] = np.take_along_axis(table[better], order, axis=1)
        if truth not in self._class_ids:
            return
        pair = self._class_ids[truth], self._class_ids[label]
        task = self._metadata.class_tasks[pair[0]]
        self._images_by_task[task] += 1
        self._correct_by_task[task] += truth == label
        if truth != label:
            self._mistakes[pair] += 1
            self._score_sums[pair] = self._score_sums.get(pair, 0.0) + scores[self._concept_ids(pair)].astype(
                np.float64
            )

    def _concept_ids(self, pair: tuple[int, int]) -> list[int]:
        return [index for label in pair for index in self._metadata.head.concept_ids[label]]

    def by_task(self) -> list[tuple[int, int, int]]:
        """Each task with its images, and how many of them are right."""
        return [(task, count, self._correct_by_task[task]) for task, count in sorted(self._images_by_task.items())]

    def confusions(self) -> list[Confusion]:
        classes, reasoner = self._metadata.classes, Reasoner(self._metadata, _CONFUSION_REASONS, None, False)
        confusions = []
        for (truth, label), count in self._mistakes.most_common(_MAX_CONFUSIONS):
            scores = np.zeros(len(self._metadata.concepts))
            scores[self._concept_ids((truth, label))] = self._score_sums[truth, label] / count
            confusions.append(Confusion(classes[truth], classes[label], count, reasoner.lead(scores, label, truth)[1]))
        return confusions

    def strongest(self) -> list[tuple[str, Basis, list[tuple[int, float]]]]:
        """Each concept that a class uses, with its basis, and the rows that score highest and their scores.

        A phrase that is used several times with one basis is listed once, by its newest id.
        """
        metadata = self._metadata
        used_ids = sorted(set().union(*metadata.head.concept_ids))
        newest_ids = {(metadata.concepts[index], metadata.concept_bases[index]): index for index in used_ids}
        return [
            (text, basis, [(int(row), round(float(score), 2)) for row, score in pairs if row >= 0])
            for (text, basis), index in sorted(newest_ids.items())
            for pairs in [zip(self._top_rows[index], self._top_scores[index], strict=True)]
        ]
