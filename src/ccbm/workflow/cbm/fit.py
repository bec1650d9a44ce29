"""Fit one task's model, from its images or from its change to the classes."""

import time
from dataclasses import dataclass, field

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import Edit, all_concepts
from ccbm.cbm.evaluation.metrics import fidelity, percent
from ccbm.cbm.strategies.anchored.class_changes import refit_classes, rename_classes
from ccbm.cbm.strategies.base import Strategy
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, ValidationResult
from ccbm.core.arrays import Floats
from ccbm.errors import CcbmError
from ccbm.store.records import MeasuredOn
from ccbm.workflow.cbm.training_data import embed_prompts, load_training_task
from ccbm.workflow.steps.cache import training_activations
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
    held_out: EmbeddedImages | None = None
    keys: list[str] = field(default_factory=list)
    validation_accuracy: float | None = None
    validation_fidelity: float | None = None


def fit_images(
    workspace: Workspace, task: int, strategy: Strategy, earlier: Checkpoint | None, options: FitOptions
) -> FittedModel:
    """Learn a task's images on top of the `earlier` checkpoint."""
    split = workspace.split(task)
    training_task, seconds = load_training_task(workspace, task, strategy, earlier.model if earlier else None, options)
    if earlier and (width := training_task.fitting.features.shape[1]) != earlier.memory.means.shape[1]:
        raise CcbmError(
            f"Task {task} has features of width {width}, and earlier tasks of "
            f"{earlier.memory.means.shape[1]}. Embed its images with the project's models."
        )
    concepts = all_concepts(training_task.owned)
    activations = training_activations(workspace, split, concepts)[len(split.fitting) :] if concepts else np.empty(0)
    start = time.perf_counter()
    checkpoint, validation = strategy.learn(earlier, training_task, workspace.on_progress)
    return FittedModel(
        checkpoint=checkpoint,
        edits=workspace.store.edits(),
        seconds=seconds + time.perf_counter() - start,
        measured_on=split.measured_on,
        held_out=workspace.embedders.load(split.held_out, split.classes),
        keys=[example.key for example in split.held_out],
        validation_accuracy=percent(int(validation.correct.sum()), len(validation.correct)),
        validation_fidelity=_mean_fidelity(validation, concepts, activations),
    )


def _mean_fidelity(validation: ValidationResult, concepts: list[str], activations: Floats) -> float | None:
    if len(activations) < _FEWEST_TO_CORRELATE:
        return None
    ids = {text: index for index, text in enumerate(concepts)}
    columns = [column for column, text in enumerate(validation.concepts) if text in ids]
    matching = [ids[validation.concepts[column]] for column in columns]
    return float(np.mean(fidelity(validation.scores[:, columns], activations[:, matching]))) if columns else None


def fit_without_images(
    workspace: Workspace, task: int, strategy: Strategy, earlier: Checkpoint, options: FitOptions
) -> FittedModel:
    """Apply a task's answers, or its rename, merge, retirement or restoration, to the `earlier` checkpoint."""
    store, start = workspace.store, time.perf_counter()
    before, after, previous = store.catalogue(task - 1), store.catalogue(task), store.model(task - 1)
    assert previous is not None
    change, measured_on = after.changes.get(task), previous.measured_on[-1]
    if change and change.action == "rename" and not store.task(task).answers:
        return FittedModel(rename_classes(earlier, after), previous.edits, time.perf_counter() - start, measured_on)
    restored = []
    for name in change.classes if change and change.action == "restore" else []:
        source = store.checkpoint(*require_model(store, before.retired_in[before.id_of(name)] - 1))
        restored.append((source, source.model.head.classes.index(name)))
    known = earlier.model.bottleneck.concepts
    # Where an earlier task was learned again, a retired class's concepts may have lost their rows.
    rowless = [text for source, _ in restored for text in source.model.bottleneck.concepts if text not in known]
    checkpoint = refit_classes(strategy, earlier, after, restored, embed_prompts(workspace.embedders, options, rowless))
    return FittedModel(checkpoint, store.edits(), time.perf_counter() - start, measured_on)
