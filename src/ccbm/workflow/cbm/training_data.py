"""Gather what a strategy learns a task from."""

from dataclasses import replace

from ccbm.cbm.edits import all_concepts, apply_edits
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.strategies.base import CandidatePool, Strategy
from ccbm.cbm.training_task import FitOptions, TrainingTask
from ccbm.conceptbank.bank import candidate_owners, concepts_by_class
from ccbm.errors import DataGoneError
from ccbm.store.layout import Item
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.split import TaskSplit
from ccbm.workflow.steps.workspace import Workspace


def embed_prompts(embedders: Embedders, options: FitOptions, prompts: list[str]) -> FitOptions:
    """Give `options` the text embeddings of `prompts`, and of the concepts that edits add or answers teach."""
    phrases = [*prompts, *(edit.concept for edit in options.edits if edit.action == "add")]
    phrases += [*options.teaching.class_targets, *all_concepts(options.teaching.owned)]
    return replace(options, texts=dict(zip(phrases, embedders.texts(phrases), strict=True)) if phrases else {})


def load_training_task(
    workspace: Workspace, task: int, strategy: Strategy, earlier: ConceptModel | None, options: FitOptions
) -> tuple[TrainingTask, float]:
    """Load a task's training images and concepts. Also return the seconds that the strategy took to select those."""
    store, embedders = workspace.store, workspace.embedders
    split = _with_earlier_tasks(workspace, task) if strategy.needs_earlier_images else workspace.split(task)
    classes, bank = store.task(task).classes, require_bank(store, task)
    images, fitting_count = embedders.load(split.training, split.classes), len(split.fitting)
    proposed = concepts_by_class(bank.concepts, classes)
    proposed = {name: options.teaching.owned.get(name, texts) for name, texts in proposed.items()}
    training_task = TrainingTask(
        owned=apply_edits(proposed, options.edits).require_concepts().owned,
        fitting=images[:fitting_count],
        validation=images[fitting_count:],
        final=images[: len(split.final)],
        options=options,
        known_labels=store.catalogue(task).labels(split.classes[len(classes) :]).tolist(),
    )
    owned, seconds = training_task.owned, 0.0
    if strategy.selects_concepts:
        pool = CandidatePool(candidate_owners(bank), embedders.texts, store.path(Item.SELECTIONS))
        owned, seconds = strategy.select_concepts(training_task, pool, workspace.on_progress)
    old_concepts, old_classes = (earlier.bottleneck.concepts, earlier.head.classes) if earlier else ([], [])
    prompts = strategy.prompts([*old_concepts, *all_concepts(owned)], old_classes)
    return replace(training_task, owned=owned, options=embed_prompts(embedders, options, prompts)), seconds


def _with_earlier_tasks(workspace: Workspace, task: int) -> TaskSplit:
    """Return a task's split with the training images of all earlier tasks, as more images of known classes."""
    split = workspace.split(task)
    try:
        earlier = [workspace.split(number) for number in range(1, task)]
    except DataGoneError as error:
        raise DataGoneError(f"This strategy learns from the images of all tasks so far. {error}") from error
    return replace(
        split,
        classes=[name for part in (split, *earlier) for name in part.classes],
        fitting=[example for part in (*earlier, split) for example in part.fitting],
        validation=[example for part in (*earlier, split) for example in part.validation],
    )


def embed_candidates(workspace: Workspace, strategy: Strategy) -> None:
    """Bring every text into the cache that a strategy may ask for when it selects among all candidates."""
    store = workspace.store
    for task in store.tasks():
        candidates = list(candidate_owners(require_bank(store, task)))
        workspace.embedders.texts(strategy.prompts(candidates, store.task(task).classes))
