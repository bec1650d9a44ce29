"""Bring a task's embeddings and activations into the cache."""

import logging
from dataclasses import dataclass, field, replace

from ccbm.cbm.layers import all_concepts
from ccbm.conceptbank.bank import concepts_by_class
from ccbm.core.arrays import Floats
from ccbm.core.cluster import Cluster
from ccbm.data.datasets import still_exists
from ccbm.data.examples import Example, split_validation, usable
from ccbm.data.folders import rehash_files
from ccbm.embedding.activations import cached_activations
from ccbm.errors import CcbmError, DataGoneError, listing, stop_if_strict
from ccbm.store.store import Store, TaskExamples
from ccbm.workflow.steps.embedders import Embedders

log = logging.getLogger(__name__)


@dataclass
class CacheSummary:
    """Of `images`, some were `encoded` now, some `imported` from an embeddings file, and the rest `cached`."""

    tasks: list[int] = field(default_factory=list)
    images: int = 0
    encoded: int = 0
    imported: int = 0
    cached: int = 0
    concepts: int = 0
    phrases_encoded: int = 0
    skipped: list[dict[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Prepared:
    """A task's usable examples, all of them in the cache. `classes` are all that it has images of."""

    classes: list[str]
    fitting: list[Example]
    validation: list[Example]
    test: list[Example]

    @property
    def training(self) -> list[Example]:
        return self.fitting + self.validation


def can_retrain(store: Store, models: Embedders, tasks: list[int]) -> bool:
    """Whether these tasks could be learned again."""
    return not any(store.task(task).purged or _lost(models, *_look(store, task)[1:]) for task in tasks)


def photos_were_removed(store: Store, task: int, recorded: list[Example], now: list[Example]) -> bool:
    """Whether a learned task's photos have been cleared away. Files that now have their names are other photos."""
    pairs = [(old, new) for old, new in zip(recorded, now, strict=True) if not old.problem]
    changed = sum(old.key != new.key for old, new in pairs)
    return store.is_learned(task) and (2 * changed > len(pairs) or not all(still_exists(old) for old, _ in pairs))


def _look(store: Store, task: int) -> tuple[TaskExamples, list[Example], list[Example]]:
    """The examples as recorded and as they are now, and those whose names other photos have taken."""
    recorded = store.examples(task)
    now = rehash_files(recorded.all, store.stamps(task))
    displaced = [old for old, new in zip(recorded.all, now, strict=True) if old.key != new.key]
    if displaced and photos_were_removed(store, task, recorded.all, now):
        return recorded, recorded.all, usable(displaced)
    return recorded, now, []


def _lost(models: Embedders, examples: list[Example], displaced: list[Example]) -> set[Example]:
    """The usable examples that some model has not cached, and whose files are no longer there."""
    return {e for own in models.images for e in (*own.gone(usable(examples)), *own.missing(displaced))}


def prepare(
    store: Store,
    models: Embedders,
    task: int,
    summary: CacheSummary | None = None,
    strict: bool = False,
    cluster: Cluster | None = None,
) -> Prepared:
    """Look at the task's files as they are now, and embed what the cache lacks."""
    if store.task(task).purged:
        raise DataGoneError(f"Task {task} is purged, so it cannot be learned again.")
    classes, (recorded, examples, displaced) = store.task(task).taught, _look(store, task)
    lost = _lost(models, examples, displaced)
    present = [example for example in usable(examples) if example not in lost] if lost else usable(examples)
    # A learned task must not be learned again from what is left of its images.
    if lost and (
        store.is_learned(task)
        or set(classes) - {e.label for e in usable(examples[: len(recorded.training)]) if e not in lost}
    ):
        raise DataGoneError(
            f"{len(lost)} images of task {task} are neither on disk nor in the cache, such as "
            f"{min(example.location for example in lost)}. Put them back"
            + ("." if store.is_learned(task) else f", or run: cc tasks remove {task}")
        )
    for example in (*lost, *(example for example in examples if example.problem)):
        stop_if_strict(strict, example.location, example.problem or "the file is gone")
    encoded: set[str] = set()
    imported: set[str] = set()
    problems: dict[str, str] = {}
    for embedder in models.images:
        filled = embedder.fill([example for example in present if example.key not in problems], cluster)
        encoded, imported, problems = (encoded | filled.encoded, imported | filled.imported, problems | filled.problems)
    examples = [replace(e, problem=problems[e.key]) if e.key in problems else e for e in examples]
    # A missing file keeps its place without its key, so that it counts again if it comes back.
    examples = [replace(e, key="", problem="the file is gone") if lost and e in lost else e for e in examples]
    current = TaskExamples(examples[: len(recorded.training)], examples[len(recorded.training) :])
    skipped = [example for example in examples if example.problem]
    for example in skipped:
        stop_if_strict(strict, example.location, example.problem or "")
    store.revise_task(task, recorded, current)

    if empty := set(classes) - {example.label for example in usable(current.training)}:
        example = next(example for example in skipped if example.label in empty)
        raise CcbmError(f"No image of {listing(sorted(empty))} can be used. {example.location}: {example.problem}.")
    for example in skipped:
        log.warning("Skipped %s: %s.", example.location, example.problem)
    if summary is not None:
        keys = [example.key for example in usable(examples)]
        summary.tasks.append(task)
        summary.images += len(keys)
        summary.encoded += len(encoded)
        summary.imported += len(imported)
        summary.cached += len(keys) - len(encoded | imported)
        summary.skipped += [{"path": example.location, "error": example.problem or ""} for example in skipped]
    # Ordered by content, so that neither file names nor the order of rows can change the model.
    training = sorted(usable(current.training), key=lambda example: example.key)
    return Prepared(classes, *split_validation(training), usable(current.test))


def task_concepts(store: Store, task: int) -> list[str]:
    """The concepts that the task's classes own; none before its bank is built."""
    bank = store.bank(task)
    return all_concepts(concepts_by_class(bank.concepts, store.task(task).classes)) if bank else []


def activations(store: Store, models: Embedders, prepared: Prepared, concepts: list[str]) -> Floats:
    """`prepared.training` x `concepts`."""
    return cached_activations(store.cache, models.images[0], prepared.training, models.texts(concepts))


def build_cache(
    store: Store, models: Embedders, task: int | None, strict: bool, cluster: Cluster | None
) -> CacheSummary:
    """One task, or all. Among all, a learned task whose images are gone is passed over: it needs no cache."""
    summary, phrases = CacheSummary(), models.texts.encoded
    for number in store.some_tasks() if task is None else [task]:
        try:
            prepared = prepare(store, models, number, summary, strict, cluster)
        except DataGoneError:
            if task is not None or not store.is_learned(number):
                raise
            log.info("Task %d is learned and its images are gone, so it needs no cache.", number)
            continue
        if concepts := task_concepts(store, number):
            summary.concepts += activations(store, models, prepared, concepts).shape[1]
    summary.phrases_encoded = models.texts.encoded - phrases
    return summary
