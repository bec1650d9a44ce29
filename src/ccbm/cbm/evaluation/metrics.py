"""Measures of accuracy, forgetting, faithfulness and truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from ccbm.cbm.model import Classifier, ConceptModel
from ccbm.core.arrays import Floats, Integers, class_means, column_cosines, row_blocks
from ccbm.plots.tables import Table, Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Evaluation(Tabular):
    """Accuracy and forgetting over the tasks, in percent.

    After task i, `matrix[i][j]` is the accuracy on task j and `accuracies[i]` that on all tasks so far.
    `last_accuracy` is the last of those and `average_accuracy` their mean, from task 1. `forgetting` is
    the mean over earlier tasks of the best earlier accuracy minus the last, and `average_forgetting` the
    mean of that figure from task 2 on. `learning_accuracy` is the mean of each task's accuracy when it was new.
    `measured_on` says for each task whether its `images` are "test" or "validation" data. Where there are
    none, a figure is None. `estimated[i][j]` marks a figure that comes from statistics, because task j was among the
    `purged` by then. So in part does any mean over it.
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
    estimated: list[list[bool]]
    purged: list[int]

    def plot(self) -> "Figure":
        """Draw the accuracy after each task, on all tasks so far and on each one."""
        from ccbm.plots.figures import draw_accuracies

        return draw_accuracies(self.accuracies, self.matrix)

    def _table(self) -> Table:
        tasks = range(1, len(self.matrix) + 1)
        rows = [
            [task, accuracy, *row, *[None] * (len(tasks) - task)]
            for task, accuracy, row in zip(tasks, self.accuracies, self.matrix, strict=True)
        ]
        kinds = " and ".join(sorted({kind for kind, count in zip(self.measured_on, self.images, strict=True) if count}))
        notes = [f"Average accuracy {self.average_accuracy:.1f}%, forgetting {self.forgetting:.1f} points."]
        if estimated := [str(task) for task, marked in zip(tasks, self.estimated[-1], strict=True) if marked]:
            notes.append(f"The figures on task {', '.join(estimated)} are estimated since its purge.")
        title = f"Accuracy {self.last_accuracy:.1f}% on {sum(self.images)} {kinds} images"
        return Table(title, ["after_task", "all", *(f"task_{task}" for task in tasks)], rows, notes, indexed=True)


def percent(right: int, count: int) -> float | None:
    return 100 * right / count if count else None


def summarise(
    correct: list[list[int]],
    totals: list[list[int]],
    measured_on: list[str],
    estimated: Sequence[Sequence[int]] = (),
    purged: Sequence[int] = (),
) -> Evaluation:
    """Work out the figures from counts. Some task must have images.

    `correct[i][j]` of task j's `totals[i][j]` images were right after task i.
    """
    matrix = [list(map(percent, *row)) for row in zip(correct, totals, strict=True)]
    accuracies = [percent(sum(right), sum(count)) for right, count in zip(correct, totals, strict=True)]
    measured = [accuracy for accuracy in accuracies if accuracy is not None]
    later = [accuracy for accuracy in accuracies[1:] if accuracy is not None]
    forgetting = [fmean(drops) for task in range(1, len(matrix)) if (drops := _drops(matrix[: task + 1]))]
    rows = enumerate(estimated or [[]] * len(matrix), start=1)
    return Evaluation(
        last_accuracy=measured[-1],
        average_accuracy=fmean(measured),
        forgetting=forgetting[-1] if forgetting else 0.0,
        matrix=matrix,
        accuracies=accuracies,
        images=totals[-1],
        measured_on=measured_on,
        average_accuracy_from_task_2=fmean(later) if later else None,
        average_forgetting=fmean(forgetting) if forgetting else 0.0,
        learning_accuracy=fmean(row[-1] for row in matrix if row[-1] is not None),
        estimated=[[task in estimated_tasks for task in range(1, last + 1)] for last, estimated_tasks in rows],
        purged=list(purged),
    )


def _drops(matrix: list[list[float | None]]) -> list[float]:
    """For each earlier task that has images, its best earlier accuracy minus its last."""
    drops = []
    for task, last in enumerate(matrix[-1][:-1]):
        earlier = [accuracy for row in matrix[task:-1] if (accuracy := row[task]) is not None]
        if earlier and last is not None:
            drops.append(max(earlier) - last)
    return drops


def fidelity(scores: Floats, activations: Floats) -> Floats:
    """Each concept's correlation, over N images, between its score and the encoder's own activation."""
    pairs = ((scores[:, block], activations[:, block]) for block in row_blocks(scores.shape[1], 4 * len(scores)))
    return np.concatenate([column_cosines(*(part - part.mean(axis=0) for part in pair)) for pair in pairs])


def within_class_fidelity(scores: Floats, activations: Floats, labels: Integers) -> Floats:
    """`fidelity` after each class's mean is taken away, so that large differences between classes hide no leak."""
    present, dense = np.unique(labels, return_inverse=True)
    scores, activations = (part - class_means(part, dense, len(present))[dense] for part in (scores, activations))
    return column_cosines(scores, activations)


def top_agreement(model: Classifier, features: Floats, top: int) -> float:
    """How often, in percent, the label stays when every class may count only its `top` largest contributions."""
    head, logits = model.head, model.logits(features)
    distances, cut_logits = model.bottleneck.scores(features) - head.concept_means, logits.copy()
    for label, weights in enumerate(head.weights):
        used = np.flatnonzero(weights)
        cut_logits[:, label] -= np.sort(distances[:, used] * weights[used], axis=1)[:, :-top].sum(axis=1)
    return 100 * float((cut_logits.argmax(axis=1) == logits.argmax(axis=1)).mean())


def explained_share(model: Classifier, features: Floats) -> float | None:
    """How often, in percent, the concepts alone give the model's label."""
    return percent(int((model.named.labels(features) == model.labels(features)).sum()), len(features))


def calibration_error(probabilities: Floats, labels: Integers, bins: int = 15) -> float:
    """Expected calibration error: the gap between confidence and accuracy, over equally wide bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, weights=confidence - right)).sum() / len(labels))


JUDGED_REASONS = 3
# From an image's position and a concept to the answer, if any, and whether the model was taught that answer.
Judge = Callable[[int, str], tuple[bool, bool] | None]


@dataclass(frozen=True)
class Truth:
    """What answers say of each image's top three reasons, in percent of all those reasons.

    The `judged` have an answer, and are `true` or `false` by it. The model was `taught` that very answer for some.
    `untaught_true` is the share of true ones among the other judged reasons, if there are any. An image has
    `per_image` such reasons on average, since a class may have fewer than three.
    """

    true: float
    false: float
    judged: float
    taught: float
    untaught_true: float | None
    per_image: float


def judge_reasons(model: ConceptModel, features: Floats, judge: Judge) -> Truth:
    """Judge the reasons that the model gives for its labels of N x D features, wrong labels included."""
    head, concepts = model.head, model.bottleneck.concepts
    scores = model.bottleneck.scores(features)
    labels, distances = model.labels(features), scores - head.concept_means
    count, true, taught = 0, [], []
    for image, label in enumerate(labels):
        used = np.flatnonzero(head.weights[label])
        weights, offsets = head.weights[label, used], distances[image, used]
        for rank in np.argsort(-weights * offsets, kind="stable")[:JUDGED_REASONS]:
            count += 1
            if verdict := judge(image, concepts[used[rank]]):
                is_negated = bool(weights[rank] < 0 and offsets[rank] < 0)  # It reads "NOT ...".
                true.append(verdict[0] != is_negated)
                taught.append(verdict[1])
    untaught = [is_true for is_true, was_taught in zip(true, taught, strict=True) if not was_taught]
    shares = (100 * part / max(count, 1) for part in (sum(true), len(true) - sum(true), len(true), sum(taught)))
    true_share, false_share, judged_share, taught_share = shares
    untaught_true = percent(sum(untaught), len(untaught))
    return Truth(true_share, false_share, judged_share, taught_share, untaught_true, count / len(labels))
