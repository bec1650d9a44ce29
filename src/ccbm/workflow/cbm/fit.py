"""Fit one task's model, from its images or from its change to the classes."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from ccbm.cbm.anchored.learner import refit_classes, rename_classes
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import Edit, all_concepts
from ccbm.cbm.evaluation.metrics import fidelity, percent
from ccbm.cbm.statistics import withdraw_images
from ccbm.cbm.strategy import Strategy
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, TrainingTask, ValidationResult
from ccbm.core.arrays import Floats
from ccbm.errors import CcbmError
from ccbm.store.records import MeasuredOn
from ccbm.store.store import Store
from ccbm.workflow.cbm.measure import with_model_labels
from ccbm.workflow.cbm.training_data import embed_prompts, load_training_task, proposed_concepts, training_split
from ccbm.workflow.steps.cache import training_activations
from ccbm.workflow.steps.relabelling import find_withdrawn, require_photos_left
from ccbm.workflow.steps.spans import join_splits, task_span
from ccbm.workflow.steps.split import TaskSplit
from ccbm.workflow.steps.status import require_model
from ccbm.workflow.steps.workspace import Workspace

_FEWEST_TO_CORRELATE = 3


@dataclass(frozen=True)
class FittedModel:
    """A task's new model, the `edits` that it obeys, and the `held_out` images with their digests as `keys`."""

    checkpoint: Checkpoint
    edits: list[Edit]
    seconds: float
    measured_on: MeasuredOn
    new_concepts: int = 0
    held_out: EmbeddedImages | None = None
    keys: list[str] = field(default_factory=list)
    validation_accuracy: float | None = None
    validation_fidelity: float | None = None


def fit_task(workspace: Workspace, task: int, strategy: Strategy, options: FitOptions) -> FittedModel:
    """Fit a task's model on top of the earlier ones, and load the images that it is measured on."""
    split = workspace.split(task) if workspace.store.task(task).has_images else None
    if split and split.training:
        fitted = _fit_images(workspace, task, strategy, options)
    elif workspace.store.task(task).by_name:
        fitted = _fit_names(workspace, task, strategy, options)
    else:
        fitted = _fit_without_images(workspace, task, strategy, options)
    if split is None:
        return fitted
    held_out, keys = workspace.embedders.load(split.held_out, split.classes), [e.key for e in split.held_out]
    return replace(fitted, measured_on=split.measured_on, held_out=held_out, keys=keys)


def _load_checkpoint(store: Store, task: int) -> Checkpoint | None:
    record = store.model(task)
    return store.checkpoint(task, record) if record else None


def _withdraw_corrected(workspace: Workspace, task: int, split: TaskSplit, earlier: Checkpoint) -> Checkpoint:
    """Take the photos whose labels `task` corrects out of their former classes."""
    if not (examples := find_withdrawn(workspace.store, task)):
        return earlier
    catalogue, classes = workspace.store.catalogue(task - 1), sorted({example.label for example in examples})
    images = with_model_labels(catalogue, classes, workspace.embedders.load(examples, classes))
    memory = withdraw_images(earlier.memory, images)
    counts = zip(catalogue.classes, memory.counts, strict=True)
    require_photos_left([name for name, count in counts if count < 1 and name not in split.classes])
    return replace(earlier, memory=memory)


def _fit_images(workspace: Workspace, task: int, strategy: Strategy, options: FitOptions) -> FittedModel:
    span = range(task, task + 1) if strategy.changes_classes else task_span(workspace.store, task)
    split, earlier = training_split(workspace, span, strategy), _load_checkpoint(workspace.store, span.start - 1)
    if earlier and strategy.changes_classes:
        earlier = _withdraw_corrected(workspace, task, split, earlier)
    old_model = earlier.model if earlier else None
    training_task, seconds = load_training_task(workspace, span, split, strategy, old_model, options)
    if earlier and (width := training_task.fitting.features.shape[1]) != earlier.memory.means.shape[1]:
        raise CcbmError(
            f"Task {task} has features of width {width}, and earlier tasks of "
            f"{earlier.memory.means.shape[1]}. Embed its images with the project's models."
        )
    concepts = all_concepts(training_task.owned)
    own = join_splits(workspace, span) if strategy.needs_earlier_images else split
    activations = training_activations(workspace, own, concepts)[len(own.fitting) :] if concepts else np.empty(0)
    start = time.perf_counter()
    checkpoint, validation = strategy.learn(earlier, training_task, workspace.on_progress)
    return FittedModel(
        checkpoint=checkpoint,
        edits=workspace.store.edits(),
        seconds=seconds + time.perf_counter() - start,
        measured_on=split.measured_on,
        new_concepts=_count_new(old_model.bottleneck.concepts if old_model else [], checkpoint),
        validation_accuracy=percent(int(validation.correct.sum()), len(validation.correct)),
        validation_fidelity=_mean_fidelity(validation, concepts, activations),
    )


def _fit_names(workspace: Workspace, task: int, strategy: Strategy, options: FitOptions) -> FittedModel:
    """Learn a task's classes from their names and concepts."""
    store, start = workspace.store, time.perf_counter()
    earlier, previous = _load_checkpoint(store, task - 1), store.model(task - 1)
    known = earlier.model.bottleneck.concepts if earlier else []
    owned = proposed_concepts(store, range(task, task + 1), options)
    options = embed_prompts(workspace.embedders, options, [*known, *all_concepts(owned)])
    width = options.describe(owned).shape[-1]
    images = EmbeddedImages(
        np.empty((0, earlier.memory.means.shape[1] if earlier else width), np.float32),
        np.empty(0, np.int64),
        np.empty((0, width), np.float32) if store.settings.backbone else None,
    )
    checkpoint, _ = strategy.learn(earlier, TrainingTask(owned, images, images, images, options), workspace.on_progress)
    measured_on, new_concepts = previous.measured_on[-1] if previous else "validation", _count_new(known, checkpoint)
    return FittedModel(checkpoint, store.edits(), time.perf_counter() - start, measured_on, new_concepts)


def _count_new(known: list[str], checkpoint: Checkpoint) -> int:
    return len(checkpoint.model.bottleneck.concepts) - len(known)


def _mean_fidelity(validation: ValidationResult, concepts: list[str], activations: Floats) -> float | None:
    if len(activations) < _FEWEST_TO_CORRELATE:
        return None
    ids = {text: index for index, text in enumerate(concepts)}
    columns = [column for column, text in enumerate(validation.concepts) if text in ids]
    matching = [ids[validation.concepts[column]] for column in columns]
    return float(np.mean(fidelity(validation.scores[:, columns], activations[:, matching]))) if columns else None


def _fit_without_images(workspace: Workspace, task: int, strategy: Strategy, options: FitOptions) -> FittedModel:
    """Apply a task's answers, or its change to the classes, to the model before. Test images alone change nothing."""
    store, start = workspace.store, time.perf_counter()
    before, after, previous = store.catalogue(task - 1), store.catalogue(task), store.model(task - 1)
    assert previous is not None
    earlier, change, measured_on = (
        store.checkpoint(task - 1, previous),
        after.changes.get(task),
        previous.measured_on[-1],
    )
    teaches = store.task(task).bans or (store.task(task).answers and strategy.learns_from_answers)
    if (not change or change.action == "rename") and not teaches:
        return FittedModel(rename_classes(earlier, after), previous.edits, time.perf_counter() - start, measured_on)
    restored = []
    for name in change.classes if change and change.action == "restore" else []:
        source = store.checkpoint(*require_model(store, before.retired_in[before.id_of(name)] - 1))
        restored.append((source, source.model.head.classes.index(name)))
    known = earlier.model.bottleneck.concepts
    texts = [*known, *(text for source, _ in restored for text in source.model.bottleneck.concepts)]
    checkpoint = refit_classes(strategy, earlier, after, restored, embed_prompts(workspace.embedders, options, texts))
    seconds = time.perf_counter() - start
    return FittedModel(checkpoint, store.edits(), seconds, measured_on, _count_new(known, checkpoint))
