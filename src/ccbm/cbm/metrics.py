"""Measures of accuracy, forgetting and faithfulness."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ccbm.arrays import Floats, Integers, class_means, column_cosines
from ccbm.cbm.model import Head


@dataclass(frozen=True)
class Evaluation:
    """After task i, `matrix[i][j]` is the accuracy on task j and `accuracies[i]` that on all tasks so far.

    `last_accuracy` is the last of those and `average_accuracy` their mean, from task 1. `forgetting` is
    the mean over earlier tasks of the best earlier accuracy minus the last, and `average_forgetting` the
    mean of that figure from task 2 on. `learning_accuracy` is the mean of each task's accuracy when it was new.
    `measured_on` says for each task whether its `images` are "test" or "validation" data. Where there are
    none, a figure is None.
    """

    last_accuracy: float
    average_accuracy: float
    forgetting: float
    matrix: list[list[float | None]]
    accuracies: list[float | None]
    images: list[int]
    measured_on: list[str]
    average_accuracy_from_task_2: float | None
    average_forgetting: float
    learning_accuracy: float


def percent(right: int, count: int) -> float | None:
    return 100 * right / count if count else None


def summarise(correct: list[list[int]], images: list[int], measured_on: list[str]) -> Evaluation:
    """`correct[i][j]` of task j's `images[j]` were right after task i. Some task must have images."""
    matrix = [[percent(right, count) for right, count in zip(row, images, strict=False)] for row in correct]
    accuracies = [percent(sum(row), sum(images[: len(row)])) for row in correct]
    measured = [accuracy for accuracy in accuracies if accuracy is not None]
    later = [accuracy for accuracy in accuracies[1:] if accuracy is not None]
    forgetting = [_forgetting(correct[: task + 1], images) for task in range(1, len(correct)) if any(images[:task])]
    return Evaluation(
        last_accuracy=measured[-1],
        average_accuracy=fmean(measured),
        forgetting=forgetting[-1] if forgetting else 0.0,
        matrix=matrix,
        accuracies=accuracies,
        images=images,
        measured_on=measured_on,
        average_accuracy_from_task_2=fmean(later) if later else None,
        average_forgetting=fmean(forgetting) if forgetting else 0.0,
        learning_accuracy=fmean(row[-1] for row in matrix if row[-1] is not None),
    )


def _forgetting(correct: list[list[int]], images: list[int]) -> float:
    return fmean(
        100 * (max(row[task] for row in correct[task:-1]) - correct[-1][task]) / count
        for task, count in enumerate(images[: len(correct) - 1])
        if count
    )


def fidelity(scores: Floats, activations: Floats) -> Floats:
    """Each concept's correlation, over N images, between its score and the encoder's own activation."""
    return column_cosines(scores - scores.mean(axis=0), activations - activations.mean(axis=0))


def within_class_fidelity(scores: Floats, activations: Floats, labels: Integers) -> Floats:
    """`fidelity` after each class's mean is taken away, so that large differences between classes hide no leak."""
    present, dense = np.unique(labels, return_inverse=True)
    scores, activations = (part - class_means(part, dense, len(present))[dense] for part in (scores, activations))
    return column_cosines(scores, activations)


def top_agreement(head: Head, scores: Floats, top: int) -> float:
    """How often, in percent, the label stays when every class may count only its `top` largest contributions."""
    distances = scores - head.concept_means
    short = np.empty((len(scores), len(head.classes)))
    for label, weights in enumerate(head.weights):
        own = np.flatnonzero(weights)
        short[:, label] = np.sort(distances[:, own] * weights[own], axis=1)[:, -top:].sum(axis=1)
    return 100 * float(((short + head.biases).argmax(axis=1) == head.logits(scores).argmax(axis=1)).mean())


def calibration_error(probabilities: Floats, labels: Integers, bins: int = 15) -> float:
    """Expected calibration error: the gap between confidence and accuracy, over equally wide bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, weights=confidence - right)).sum() / len(labels))
