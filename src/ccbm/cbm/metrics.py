"""Continual-learning figures. `matrix[i][j]` is the accuracy on task j after task i, in percent."""

from dataclasses import dataclass
from statistics import fmean

from ccbm.arrays import Floats, column_cosines


@dataclass(frozen=True)
class Evaluation:
    """`accuracies[i]` is the accuracy on all images of the tasks up to i, after task i.

    `last_accuracy` is the last of those and `average_accuracy` their mean, from task 1. `forgetting` is
    the mean over earlier tasks of the best earlier accuracy minus the last. `measured_on` says for each
    task whether its `images` are "test" or "validation" data. Where there are none, a figure is None.
    """

    last_accuracy: float
    average_accuracy: float
    forgetting: float
    matrix: list[list[float | None]]
    accuracies: list[float | None]
    images: list[int]
    measured_on: list[str]


def percent(right: int, count: int) -> float | None:
    return 100 * right / count if count else None


def summarise(correct: list[list[int]], images: list[int], measured_on: list[str]) -> Evaluation:
    """`correct[i][j]` of task j's `images[j]` were right after task i. Some task must have images."""
    matrix = [[percent(right, count) for right, count in zip(row, images, strict=False)] for row in correct]
    accuracies = [percent(sum(row), sum(images[: len(row)])) for row in correct]
    measured = [accuracy for accuracy in accuracies if accuracy is not None]
    drops = [
        100 * (max(row[task] for row in correct[task:-1]) - correct[-1][task]) / count
        for task, count in enumerate(images[:-1])
        if count
    ]
    forgetting = fmean(drops) if drops else 0.0
    return Evaluation(measured[-1], fmean(measured), forgetting, matrix, accuracies, images, measured_on)


def fidelity(scores: Floats, activations: Floats) -> Floats:
    """Each concept's correlation, over N images, between its score and the encoder's own activation."""
    return column_cosines(scores - scores.mean(axis=0), activations - activations.mean(axis=0))
