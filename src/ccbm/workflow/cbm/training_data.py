"""Gather what a strategy learns a task from."""

from ccbm.cbm.edits import Edit, apply_edits
from ccbm.cbm.layers import all_concepts
from ccbm.cbm.training_task import FitOptions, TrainingTask
from ccbm.conceptbank.bank import concepts_by_class
from ccbm.errors import DataGoneError
from ccbm.store import Store
from ccbm.workflow.steps.cache import Prepared, prepare
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.embedders import Embedders


def rules_for(models: Embedders, concepts: list[str], edits: list[Edit], most: int, seed: int) -> FitOptions:
    phrases = [*concepts, *(edit.concept for edit in edits if edit.action == "add")]
    return FitOptions(dict(zip(phrases, models.texts(phrases), strict=True)) if phrases else {}, edits, most, seed)


def lesson_of(
    store: Store, models: Embedders, task: int, prepared: Prepared, most: int, known: list[str]
) -> TrainingTask:
    """The task's training images, and the concepts that its bank's filters and people's edits leave.

    `known` are the concepts that have rows already, which some strategies fit again.
    """
    record, catalogue = store.task(task), store.catalogue(task)
    edits, seed = catalogue.translated(store.edits()), store.settings.learning.seed + task
    own = apply_edits(concepts_by_class(require_bank(store, task).concepts, record.classes), edits).checked().owned
    images, cut = models.embedded(prepared.training, prepared.classes), len(prepared.fitting)
    return TrainingTask(
        owned=own,
        fitting=images[:cut],
        validation=images[cut:],
        final=images if prepared.test else images[:cut],
        rules=rules_for(models, [*known, *all_concepts(own)], edits, most, seed),
        history=lambda: [_again(store, models, earlier, most) for earlier in range(1, task)],
        known=catalogue.labels(record.extended).tolist(),
    )


def _again(store: Store, models: Embedders, task: int, most: int) -> TrainingTask:
    try:
        return lesson_of(store, models, task, prepare(store, models, task), most, [])
    except DataGoneError as error:
        raise DataGoneError(f"This strategy learns from the images of all tasks so far. {error}") from error
