"""Learn tasks in order, and measure each model on everything held out so far."""

import logging
from dataclasses import dataclass

import numpy as np

from ccbm.arrays import Floats
from ccbm.cbm.edits import Edit
from ccbm.cbm.lesson import Embedded, Lesson, Rules, Trial
from ccbm.cbm.metrics import Evaluation, fidelity, percent, summarise
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.strategies import strategy_named
from ccbm.conceptbank.bank import owned
from ccbm.errors import CcbmError
from ccbm.stages.caching import activations, gone, prepare, task_concepts
from ccbm.stages.concepts import bank_of
from ccbm.stages.models import Models
from ccbm.stages.status import learned, task_statuses
from ccbm.store import ModelRecord, Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSummary:
    """`accuracy` is over the held-out images of all tasks so far. The validation figures are this task's."""

    task: int
    strategy: str
    classes: int
    concepts: int
    new_concepts: int
    accuracy: float | None
    validation_accuracy: float | None
    validation_fidelity: float | None


def _can_relearn(store: Store, models: Models, tasks: list[int]) -> bool:
    return not any(gone(models, store.examples(task).all) for task in tasks)


def _stale(store: Store) -> list[int]:
    return [status.task for status in task_statuses(store) if status.model == "stale"]


def tasks_to_train(store: Store, models: Models) -> list[int]:
    """Those not yet learned, and stale ones unless images that they need are gone."""
    if not store.tasks():
        raise CcbmError("The project has no tasks yet. Run: cc tasks add DATA")
    missing = [task for task in store.tasks() if not store.model(task)]
    for task in missing:
        bank_of(store, task)
    if stale := _stale(store):
        redone = store.tasks()[stale[0] - 1 :]
        if _can_relearn(store, models, [task for task in redone if task not in missing]):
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
        if _can_relearn(store, models, list(range(stale[0], task))):
            raise CcbmError(f"Task {stale[0]} is stale, and task {task} would build on it. Run: cc cbm train")
        log.warning("Task %d builds on the stale model of task %d, which cannot be renewed.", task, task - 1)
    return store.model(task - 1) if task > 1 else None


def train_task(
    store: Store, models: Models, task: int, strategy: str | None, concepts_per_class: int | None
) -> TrainingSummary:
    settings = store.settings.learning
    strategy = strategy or settings.strategy
    learner = strategy_named(strategy)
    most = settings.concepts_per_class if concepts_per_class is None else concepts_per_class
    if most < 1:
        raise CcbmError(f"--concepts-per-class must be 1 or more, not {most}.")
    previous = _previous(store, models, task)
    bank = bank_of(store, task)
    earlier = store.checkpoint(task - 1, previous) if previous else None
    held_out = [store.held_out(number)[0] for number in range(1, task)]
    prepared = prepare(store, models, task)

    concepts = task_concepts(store, task)
    ids = {text: index for index, text in enumerate(concepts)}
    images, cut = models.embedded(prepared.training, prepared.classes), len(prepared.fitting)
    if earlier and images.features.shape[1] != earlier.memory.means.shape[1]:
        raise CcbmError(
            f"Task {task} has features of width {images.features.shape[1]}, and earlier tasks of "
            f"{earlier.memory.means.shape[1]}. Embed its images with the project's models."
        )
    reference = activations(store, models, prepared, concepts)[cut:]
    lesson = Lesson(
        owned=owned(bank.concepts, prepared.classes),
        fitting=images[:cut],
        validation=images[cut:],
        final=images if prepared.test else images[:cut],
        rules=rules_for(models, concepts, store.edits(), most, settings.seed + task),
    )
    checkpoint, trial = learner.learn(earlier, lesson, models.on_progress)

    held_out.append(models.embedded(prepared.test, prepared.classes) if prepared.test else lesson.validation)
    correct = count_correct(store, checkpoint.model, held_out)
    record = ModelRecord(
        strategy=strategy,
        concepts_per_class=most,
        seed=settings.seed,
        encoder=models.encoder.name,
        backbone=store.settings.backbone,
        revisions={model.name: model.revision for model in (models.encoder, models.backbone)},
        concept_sources=[*(previous.concept_sources if previous else []), bank.origin],
        edits=store.edits(),
        lineage=task_statuses(store)[task - 1].lineage,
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
        new_concepts=total - (len(earlier.model.bottleneck.concepts) if earlier else 0),
        accuracy=percent(sum(correct), sum(record.images)),
        validation_accuracy=percent(int((trial.labels == lesson.validation.labels).sum()), len(lesson.validation)),
        validation_fidelity=_mean_fidelity(trial, ids, reference),
    )


def rules_for(models: Models, concepts: list[str], edits: list[Edit], most: int, seed: int) -> Rules:
    phrases = [*concepts, *(edit.concept for edit in edits if edit.action == "add")]
    return Rules(dict(zip(phrases, models.texts(phrases), strict=True)) if phrases else {}, edits, most, seed)


def count_correct(store: Store, model: ConceptModel, held_out: list[Embedded]) -> list[int]:
    """How many of each task's images the model gets right, choosing among all its classes."""
    counts, first = [], 0
    for task, images in enumerate(held_out, start=1):
        counts.append(int((model.labels(images.features) == first + images.labels).sum()))
        first += len(store.task(task).classes)
    return counts


def _mean_fidelity(trial: Trial, ids: dict[str, int], reference: Floats) -> float | None:
    if len(reference) < 3:
        return None
    columns = [column for column, text in enumerate(trial.concepts) if text in ids]
    matching = [ids[trial.concepts[column]] for column in columns]
    return float(np.mean(fidelity(trial.scores[:, columns], reference[:, matching])))


def evaluate(store: Store, task: int | None) -> Evaluation:
    _, record = learned(store, task)
    if not any(record.images):
        raise CcbmError(
            "There are no held-out images to measure on: no test data, and under three photos a class. "
            "Run: cc tasks add DATA --test TEST_DATA"
        )
    return summarise(record.correct, record.images, list(record.measured_on))
