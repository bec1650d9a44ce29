"""Add data to a project as tasks."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ccbm.data.datasets import has_test_split, image_bytes, is_embedding, read_dataset, read_order
from ccbm.data.examples import Example, cut_into_tasks
from ccbm.data.images import decode
from ccbm.errors import CcbmError, ImageError, listing, stop_if_strict
from ccbm.store.records import TaskExamples, TaskRecord
from ccbm.store.store import Store
from ccbm.workflow.steps.copies import warn_of_copies
from ccbm.workflow.steps.embed import require_usable_images, warn_of_skipped
from ccbm.workflow.steps.known_classes import ExamplesByClass, group_by_class, place_known_images

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewData:
    """Data to add, cut into tasks of `first` classes and then `increment` at a time, shuffled if there is a `seed`."""

    data: Path
    test: Path | None = None
    first: int | None = None
    increment: int | None = None
    seed: int | None = None
    strict: bool = False


@dataclass(frozen=True)
class AddedTasks:
    """Where the data went. Of the `existing` ones, which have some of its classes, the `revised` changed."""

    new: list[int]
    existing: list[int]
    revised: list[int]


def add_tasks(store: Store, new_data: NewData) -> AddedTasks:
    """Make tasks of the classes and photos that the project lacks."""
    data, catalogue = new_data.data, store.catalogue()
    models = [name for name in (store.settings.encoder, store.settings.backbone) if name]
    dataset = read_dataset(data, models)
    test = new_data.test or (data if has_test_split(data) else None)
    new_classes = [name for name in dataset.classes if name not in catalogue]
    if retired := [name for name in dataset.classes if catalogue.is_retired(name)]:
        log.warning("Passing over retired classes: %s. To bring one back, run: cc classes restore", listing(retired))
    catalogue.add(len(store.tasks()) + 1, new_classes)
    incoming = ExamplesByClass(
        group_by_class(dataset.examples, catalogue),
        group_by_class(read_dataset(test, models, "test").examples, catalogue) if test else {},
    )
    classes = list(incoming.training)
    if not classes:
        raise CcbmError(f"{data} holds only retired classes.")
    if test and incoming.test.keys().isdisjoint(classes):
        raise CcbmError(f"{test} has none of the classes in {data} ({listing(classes)}). Classes match by name.")
    if new_data.strict:
        _decode_all(incoming.select(classes).all)
    require_usable_images(new_classes, incoming.select(new_classes).training)
    cuts = cut_into_tasks(new_classes, new_data.first, new_data.increment, new_data.seed) if new_classes else []
    known = place_known_images(store, catalogue, incoming)
    records = [TaskRecord(classes=cut) for cut in cuts or ([[]] if known.extended else [])]
    if known.extended:
        records[0].extended = known.extended
    tasks = [(record, incoming.select(record.image_classes)) for record in records]
    if test and (untested := [name for name in new_classes if name not in incoming.test]):
        log.warning("The test data has no images of %s.", listing(untested))
    fresh = [*known.additions.values(), *(examples for _, examples in tasks)]
    for examples in fresh:
        warn_of_skipped(examples.all)
    warn_of_copies(store, catalogue, fresh)
    revised = [task for task, additions in known.additions.items() if _add_examples(store, task, additions)]
    return AddedTasks(store.add_tasks(tasks), known.tasks, sorted(revised))


def _add_examples(store: Store, task: int, additions: TaskExamples) -> bool:
    """Add examples to a task, and say whether any of them can be used."""
    record, old = store.task(task), store.examples(task)
    store.revise_task(task, old, TaskExamples(old.training + additions.training, old.test + additions.test))
    log.warning("Task %d has taken in new images of its classes.", task)
    return store.task(task) != record


def _decode_all(examples: list[Example]) -> None:
    """Raise at the first image that cannot be used. Only decoding shows that a file is cut short."""
    for example in sorted(examples, key=read_order):
        try:
            if not is_embedding(example):
                decode(image_bytes(example))
        except ImageError as error:
            stop_if_strict(True, example.location, example.problem or str(error))


def remove_task(store: Store, task: int) -> None:
    store.task(task)
    if store.is_learned(task):
        raise CcbmError(f"Task {task} is learned, so it cannot be removed. See: cc tasks rollback --help")
    if task != store.tasks()[-1]:
        raise CcbmError(f"Later tasks build on task {task}. Start with: cc tasks remove {store.tasks()[-1]}")
    if answers := store.task(task).answers:
        log.warning("The %d answers that came with task %d go with it. Teach them again.", answers.count, task)
    store.remove_task(task)
