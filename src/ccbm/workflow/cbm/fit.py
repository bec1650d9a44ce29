"""One task's model, from its images or from its change to the classes."""

import time
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import Edit
from ccbm.cbm.evaluation.metrics import fidelity, percent
from ccbm.cbm.layers import all_concepts
from ccbm.cbm.strategies import Strategy
from ccbm.cbm.strategies.anchored.class_changes import refit_classes, rename_classes
from ccbm.cbm.strategies.papers.lg_cbm import LgCbm
from ccbm.cbm.training_task import EmbeddedImages, ValidationResult
from ccbm.core.arrays import Floats
from ccbm.errors import CcbmError
from ccbm.store import Store
from ccbm.store.records import ModelRecord
from ccbm.workflow.cbm.select import with_selection
from ccbm.workflow.cbm.training_data import lesson_of, rules_for
from ccbm.workflow.steps.cache import activations, prepare
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.status import require_model


@dataclass(frozen=True)
class Outcome:
    """`edits` are those that the model obeys. `keys` are the digests of the `held_out` images."""

    checkpoint: Checkpoint
    edits: list[Edit]
    seconds: float
    measured_on: Literal["test", "validation"]
    held_out: EmbeddedImages | None = None
    keys: list[str] = field(default_factory=list)
    validation_accuracy: float | None = None
    validation_fidelity: float | None = None


def taught(
    store: Store, models: Embedders, task: int, earlier: Checkpoint | None, most: int, learner: Strategy
) -> Outcome:
    known = earlier.model.bottleneck.concepts if earlier else []
    prepared = prepare(store, models, task)
    lesson, seconds = lesson_of(store, models, task, prepared, most, known), 0.0
    if earlier and lesson.fitting.features.shape[1] != earlier.memory.means.shape[1]:
        raise CcbmError(
            f"Task {task} has features of width {lesson.fitting.features.shape[1]}, and earlier tasks of "
            f"{earlier.memory.means.shape[1]}. Embed its images with the project's models."
        )
    if isinstance(learner, LgCbm):
        lesson, seconds = with_selection(store, models, task, lesson, earlier.model if earlier else None)
    concepts = all_concepts(lesson.owned)
    reference = activations(store, models, prepared, concepts)[len(lesson.fitting) :] if concepts else np.empty((0, 0))
    start = time.perf_counter()
    checkpoint, trial = learner.learn(earlier, lesson, models.on_progress)
    return Outcome(
        checkpoint,
        store.edits(),
        seconds + time.perf_counter() - start,
        "test" if prepared.test else "validation",
        models.embedded(prepared.test, prepared.classes) if prepared.test else lesson.validation,
        [example.key for example in prepared.test or prepared.validation],
        percent(int(trial.right.sum()), len(trial.right)),
        _mean_fidelity(trial, concepts, reference),
    )


def _mean_fidelity(trial: ValidationResult, concepts: list[str], reference: Floats) -> float | None:
    if len(reference) < 3:
        return None
    ids = {text: index for index, text in enumerate(concepts)}
    columns = [column for column, text in enumerate(trial.concepts) if text in ids]
    matching = [ids[trial.concepts[column]] for column in columns]
    return float(np.mean(fidelity(trial.scores[:, columns], reference[:, matching]))) if columns else None


def changed(store: Store, models: Embedders, task: int, earlier: Checkpoint, previous: ModelRecord) -> Outcome:
    before, after, start = store.catalogue(task - 1), store.catalogue(task), time.perf_counter()
    change, kind = after.changes[task], previous.measured_on[-1]
    if change.action == "rename":
        return Outcome(rename_classes(earlier, after), previous.edits, time.perf_counter() - start, kind)
    returning = []
    for name in change.classes if change.action == "restore" else []:
        last = before.retired_in[before.id_of(name)] - 1
        source = store.checkpoint(last, require_model(store, last)[1])
        returning.append((source, source.model.head.classes.index(name)))
    known = earlier.model.bottleneck.concepts
    # Where an earlier task was learned again, a retired class's concepts may have lost their rows.
    rowless = [text for source, _ in returning for text in source.model.bottleneck.concepts if text not in known]
    edits, seed = store.edits(), store.settings.learning.seed + task
    rules = rules_for(models, rowless, after.translated(edits), previous.concepts_per_class, seed)
    return Outcome(refit_classes(earlier, after, returning, rules), edits, time.perf_counter() - start, kind)
