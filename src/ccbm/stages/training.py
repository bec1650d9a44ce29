"""Learn tasks in order, and measure each model on everything held out so far."""

import logging
import time
from dataclasses import dataclass

import numpy as np

from ccbm.arrays import Floats
from ccbm.cbm.layers import all_concepts
from ccbm.cbm.lesson import Embedded, Trial
from ccbm.cbm.metrics import Evaluation, fidelity, percent, summarise
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.strategies import strategy_named
from ccbm.cbm.strategies.language_guided import LanguageGuided
from ccbm.errors import CcbmError
from ccbm.records import Learned, ModelRecord
from ccbm.stages.caching import activations, at_hand, prepare
from ccbm.stages.concepts import bank_of
from ccbm.stages.lessons import lesson_of
from ccbm.stages.models import Models
from ccbm.stages.selecting import with_selection
from ccbm.stages.status import learned, task_statuses
from ccbm.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSummary:
    """`accuracy` is over the held-out images of all tasks so far. The validation figures are this task's.

    `seconds` is what the strategy took, without embedding, measuring and saving.
    """

    task: int
    strategy: str
    classes: int
    concepts: int
    new_concepts: int
    accuracy: float | None
    validation_accuracy: float | None
    validation_fidelity: float | None
    seconds: float


def _stale(store: Store) -> list[int]:
    return [status.task for status in task_statuses(store) if status.model == "stale"]


def train(store: Store, models: Models, strategy: str | None, concepts_per_class: int | None) -> list[TrainingSummary]:
    """Learn what is new or stale. A strategy other than the project's means learning every task again."""
    if strategy:
        strategy_named(strategy, store.settings)
    first = store.model(1)
    return [
        train_task(
            store, models, task, strategy or (first.strategy if first and task == 1 else None), concepts_per_class
        )
        for task in _tasks_to_train(store, models, strategy)
    ]


def _tasks_to_train(store: Store, models: Models, strategy: str | None) -> list[int]:
    """Stale tasks are left out if images that they need are gone."""
    tasks = store.some_tasks()
    missing = [task for task in tasks if not store.model(task)]
    for task in missing:
        bank_of(store, task)
    if strategy and (first := store.model(1)) and first.strategy != strategy:
        if not at_hand(store, models, [task for task in tasks if task not in missing]):
            raise CcbmError(
                f"This project learned with {first.strategy}. Changing to {strategy} means learning every task "
                "again, and some of their images are gone. Leave out --strategy."
            )
        log.warning("This project learned with %s. Every task is learned again with %s.", first.strategy, strategy)
        return tasks
    if stale := _stale(store):
        redone = tasks[stale[0] - 1 :]
        if at_hand(store, models, [task for task in redone if task not in missing]):
            return redone
        log.warning("Task %d is stale, but images that would renew it are gone. Its model stays.", stale[0])
    return missing


def _previous(store: Store, models: Models, task: int) -> ModelRecord | None:
    """The model to build on. A stale one will do only if it cannot be renewed; else the project would be stuck."""
    store.task(task)
    if unlearned := [earlier for earlier in range(1, task) if not store.model(earlier)]:
        raise CcbmError(
            f"Tasks are learned in order, and task {unlearned[0]} comes before task {task}. "
            f"Run: cc cbm train-task {unlearned[0]}"
        )
    stale = _stale(store)
    if task - 1 in stale:
        if at_hand(store, models, list(range(stale[0], task))):
            raise CcbmError(f"Task {stale[0]} is stale, and task {task} would build on it. Run: cc cbm train")
        log.warning("Task %d builds on the stale model of task %d, which cannot be renewed.", task, task - 1)
    return store.model(task - 1) if task > 1 else None


def _strategy_after(store: Store, previous: ModelRecord | None, wanted: str | None) -> str:
    """A strategy goes on only from what it left itself."""
    if previous is None:
        return wanted or store.settings.learning.strategy
    if wanted not in (None, previous.strategy):
        raise CcbmError(
            f"The earlier tasks were learned with {previous.strategy}, which {wanted} cannot go on from. "
            f"Leave out --strategy, or learn them all again with: cc cbm train --strategy {wanted}"
        )
    return previous.strategy


def train_task(
    store: Store, models: Models, task: int, strategy: str | None, concepts_per_class: int | None
) -> TrainingSummary:
    settings = store.settings
    if strategy:
        strategy_named(strategy, settings)
    most = settings.learning.changed(concepts_per_class=concepts_per_class).concepts_per_class
    previous = _previous(store, models, task)
    strategy = _strategy_after(store, previous, strategy)
    learner, origin = strategy_named(strategy, settings), bank_of(store, task).origin
    earlier = store.checkpoint(task - 1, previous) if previous else None
    known = earlier.model.bottleneck.concepts if earlier else []
    held_out = [store.held_out(number)[0] for number in range(1, task)]
    prepared = prepare(store, models, task)

    lesson, seconds = lesson_of(store, models, task, prepared, most, known), 0.0
    if earlier and lesson.fitting.features.shape[1] != earlier.memory.means.shape[1]:
        raise CcbmError(
            f"Task {task} has features of width {lesson.fitting.features.shape[1]}, and earlier tasks of "
            f"{earlier.memory.means.shape[1]}. Embed its images with the project's models."
        )
    if isinstance(learner, LanguageGuided):
        lesson, seconds = with_selection(store, models, task, lesson, earlier.model if earlier else None)
    concepts = all_concepts(lesson.owned)
    reference = activations(store, models, prepared, concepts)[len(lesson.fitting) :]
    start = time.perf_counter()
    checkpoint, trial = learner.learn(earlier, lesson, models.on_progress)
    seconds += time.perf_counter() - start

    held_out.append(models.embedded(prepared.test, prepared.classes) if prepared.test else lesson.validation)
    correct = count_correct(store, checkpoint.model, held_out)
    record = ModelRecord(
        strategy=strategy,
        concepts_per_class=most,
        seed=settings.learning.seed,
        encoder=models.encoder.name,
        backbone=settings.backbone,
        revisions={model.name: model.revision for model in (models.encoder, models.backbone)},
        concept_sources=[*(previous.concept_sources if previous else []), origin],
        edits=store.edits(),
        lineage=task_statuses(store)[task - 1].lineage,  # Not as `_previous` saw it: `prepare` may have found changes.
        correct=[*(previous.correct if previous else []), correct],
        images=[len(part) for part in held_out],
        measured_on=[*(previous.measured_on if previous else []), "test" if prepared.test else "validation"],
    )
    store.save_held_out(task, held_out[-1], [example.key for example in prepared.test or prepared.validation])
    store.save_model(task, record, checkpoint)
    total = len(checkpoint.model.bottleneck.concepts)
    return TrainingSummary(
        task=task,
        strategy=strategy,
        classes=len(checkpoint.model.head.classes),
        concepts=total,
        new_concepts=total - len(known),
        accuracy=percent(sum(correct), sum(record.images)),
        validation_accuracy=percent(int((trial.labels == lesson.validation.labels).sum()), len(lesson.validation)),
        validation_fidelity=_mean_fidelity(trial, concepts, reference),
        seconds=seconds,
    )


def count_correct(store: Store, model: ConceptModel, held_out: list[Embedded]) -> list[int]:
    """How many of each task's images the model gets right, choosing among all its classes."""
    starts = store.first_labels()
    return [
        int((model.labels(images.features) == first + images.labels).sum())
        for images, first in zip(held_out, starts, strict=False)
    ]


def _mean_fidelity(trial: Trial, concepts: list[str], reference: Floats) -> float | None:
    if len(reference) < 3:
        return None
    ids = {text: index for index, text in enumerate(concepts)}
    columns = [column for column, text in enumerate(trial.concepts) if text in ids]
    matching = [ids[trial.concepts[column]] for column in columns]
    return float(np.mean(fidelity(trial.scores[:, columns], reference[:, matching]))) if columns else None


def evaluate(store: Store, task: int | None) -> Evaluation:
    return evaluation_of(learned(store, task)[1])


def evaluation_of(record: Learned) -> Evaluation:
    if not any(record.images):
        raise CcbmError(
            "There are no held-out images to measure on: no test data, and under three photos a class. "
            "Run: cc tasks add DATA --test TEST_DATA"
        )
    return summarise(record.correct, record.images, list(record.measured_on))
