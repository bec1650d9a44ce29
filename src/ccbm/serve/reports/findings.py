"""What a report says of all its images together, gathered as they pass."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ccbm.core.arrays import Floats, Integers
from ccbm.onnx_io.contract import Basis, Metadata
from ccbm.serve.reasoning import LEAST_EVIDENCE
from ccbm.serve.reports.evidence import Evidence, pack_term

_IMAGES_PER_CONCEPT = 6
_MAX_CONFUSIONS = 10
_CONFUSION_REASONS = 3


@dataclass(frozen=True)
class Confusion:
    """A frequent mistake: `count` images of the class `truth` were labelled `label`.

    `terms` are what gave `label` its lead on average, each of which the page shows for at least one of those images.
    `unnamed` is the lead that unnamed evidence gave it on average.
    """

    truth: int
    label: int
    count: int
    terms: list[int]
    unnamed: float


@dataclass
class _Sums:
    """The distances and the leads of one confusion's images, summed, and the positions that any of them shows."""

    ids: Integers
    distances: Floats
    leads: Floats
    shown: set[int]
    unnamed_lead: float = 0.0


class Findings:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._images_by_task: Counter[int] = Counter()
        self._correct_by_task: Counter[int] = Counter()
        self.mistakes: Counter[tuple[int, int]] = Counter()
        self._sums: dict[tuple[int, int], _Sums] = {}
        self._top_scores = np.full((len(metadata.concepts), _IMAGES_PER_CONCEPT), -np.inf)
        self._top_rows = np.full(self._top_scores.shape, -1)

    def add(self, row: int, truth: int | None, scores: Floats, evidence: Evidence) -> None:
        """Take in one image. `truth` is its class, if the model knows that."""
        better = np.flatnonzero(scores > self._top_scores[:, -1])
        if len(better):
            self._top_scores[better, -1], self._top_rows[better, -1] = scores[better], row
            order = np.argsort(-self._top_scores[better], axis=1, kind="stable")
            for table in (self._top_scores, self._top_rows):
                table[better] = np.take_along_axis(table[better], order, axis=1)
        if truth is None:
            return
        task = self._metadata.class_tasks[truth]
        self._images_by_task[task] += 1
        self._correct_by_task[task] += not evidence.wrong
        if evidence.wrong:
            pair, count = (truth, evidence.label), len(evidence.ids)
            self.mistakes[pair] += 1
            sums = self._sums.setdefault(pair, _Sums(evidence.ids, np.zeros(count), np.zeros(count), set()))
            sums.distances += evidence.distances
            sums.leads += evidence.leads
            sums.unnamed_lead += evidence.unnamed_lead
            sums.shown.update(evidence.shown)

    def by_task(self) -> list[tuple[int, int, int]]:
        """Each task with its images, and how many of them are right."""
        return [(task, count, self._correct_by_task[task]) for task, count in sorted(self._images_by_task.items())]

    def confusions(self) -> list[Confusion]:
        """The commonest confusions, the worst first."""
        confusions = []
        for pair, count in self.mistakes.most_common(_MAX_CONFUSIONS):
            sums = self._sums[pair]
            leads, terms = sums.leads / count, []
            blamed = [at for at in np.argsort(-leads) if at in sums.shown and leads[at] > LEAST_EVIDENCE]
            for at in blamed[:_CONFUSION_REASONS]:
                terms += pack_term(sums.ids[at], sums.distances[at], 0, leads[at])
            confusions.append(Confusion(*pair, count, terms, round(sums.unnamed_lead / count, 2)))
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
