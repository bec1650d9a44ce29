"""Gather what a strategy learns a task from."""

from dataclasses import replace

from ccbm.cbm.edits import all_concepts, apply_edits
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.strategy import CandidatePool, Strategy
from ccbm.cbm.training_task import FitOptions, TrainingTask
from ccbm.conceptbank.bank import Bank, candidate_owners, concepts_by_class
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.spans import join_splits
from ccbm.workflow.steps.split import TaskSplit
from ccbm.workflow.steps.workspace import Workspace


def embed_prompts(embedders: Embedders, options: FitOptions, prompts: list[str]) -> FitOptions:
    """Give `options` the text embeddings of `prompts`, and of the concepts that edits add or answers teach."""
    phrases = [*prompts, *(edit.concept for edit in options.edits if edit.action == "add")]
    phrases += [*options.teaching.class_targets, *all_concepts(options.teaching.owned)]
    return replace(options, texts=dict(zip(phrases, embedders.texts(phrases), strict=True)) if phrases else {})


def training_split(workspace: Workspace, span: range, strategy: Strategy) -> TaskSplit:
    """Return the images that a strategy learns the last task of `span` from. The new classes come first."""
    if not strategy.changes_classes:
        return join_splits(workspace, span, strategy.needs_earlier_images)
    split = workspace.split(span[-1])
    labels = {example.label for example in split.training}  # A known class may bring only test images.
    return replace(split, classes=[name for name in split.classes if name in labels])


def proposed_concepts(store: Store, span: range, options: FitOptions) -> dict[str, list[str]]:
    """List the concepts of a span's new classes, as its banks give them and answers and edits leave them."""
    classes = [name for task in span for name in store.task(task).classes]
    proposed = concepts_by_class([concept for task in span for concept in require_bank(store, task).concepts], classes)
    proposed = {name: options.teaching.owned.get(name, texts) for name, texts in proposed.items()}
    return apply_edits(proposed, options.edits).owned


def load_training_task(
    workspace: Workspace,
    span: range,
    split: TaskSplit,
    strategy: Strategy,
    earlier: ConceptModel | None,
    options: FitOptions,
) -> tuple[TrainingTask, float]:
    """Load a span's training images and concepts. Also return the seconds that the strategy took to select those."""
    store, embedders, task = workspace.store, workspace.embedders, span[-1]
    classes = [name for number in span for name in store.task(number).classes]
    images, fitting_count = embedders.load(split.training, split.classes), len(split.fitting)
    training_task = TrainingTask(
        owned=proposed_concepts(store, span, options),
        fitting=images[:fitting_count],
        validation=images[fitting_count:],
        final=images[: len(split.final)],
        options=options,
        known_labels=store.catalogue(task).labels(split.classes[len(classes) :]).tolist(),
    )
    owned, seconds = training_task.owned, 0.0
    if strategy.selects_concepts:
        banks = [require_bank(store, number) for number in span]
        pool = CandidatePool(_pool_candidates(banks), embedders.texts, store.path(Item.SELECTIONS))
        owned, seconds = strategy.select_concepts(training_task, pool, workspace.on_progress)
    old_concepts, old_classes = (earlier.bottleneck.concepts, earlier.head.classes) if earlier else ([], [])
    prompts = strategy.prompts([*old_concepts, *all_concepts(owned)], old_classes)
    return replace(training_task, owned=owned, options=embed_prompts(embedders, options, prompts)), seconds


def _pool_candidates(banks: list[Bank]) -> dict[str, list[str]]:
    owners: dict[str, list[str]] = {}
    for bank in banks:
        owners |= {text: owners.get(text, []) + names for text, names in candidate_owners(bank).items()}
    return owners


def embed_candidates(workspace: Workspace, strategy: Strategy) -> None:
    """Bring every text into the cache that a strategy may ask for when it selects among all candidates."""
    store = workspace.store
    for task in store.tasks():
        candidates = list(candidate_owners(require_bank(store, task)))
        workspace.embedders.texts(strategy.prompts(candidates, store.task(task).classes))
