"""Add data to a project as tasks."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ccbm.cbm.catalogue import Catalogue
from ccbm.core.progress import stage
from ccbm.data.datasets import is_embedding
from ccbm.data.examples import Example, cut_into_tasks, usable
from ccbm.errors import CcbmError, listing
from ccbm.store.records import TaskExamples, TaskRecord
from ccbm.store.store import Store
from ccbm.workflow.steps.embed import require_usable_images, warn_of_skipped
from ccbm.workflow.steps.intake import Intake, drop_purged, find_news
from ccbm.workflow.steps.new_data import NewData, read_new_data
from ccbm.workflow.steps.recognition import inspect_task, recognise
from ccbm.workflow.steps.reviewed_labels import drop_former_labels
from ccbm.workflow.steps.scan import current_examples, follow_moves
from ccbm.workflow.steps.task_keys import tasks_with
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AddedTasks:
    """Where the data went. The `existing` tasks have some of its classes.

    Those that are not learned may be `revised`, which maps them to the examples that they had.
    """

    new: list[int]
    existing: list[int]
    revised: dict[int, TaskExamples]


@stage("Reading the data")
def add_tasks(workspace: Workspace, new_data: NewData) -> AddedTasks:
    """Make tasks of the classes, photos and labels that the project lacks. No learned task changes."""
    store = workspace.store
    classes, incoming = read_new_data(store, new_data)
    offered = {example.key: example for example in usable(incoming.all) if not is_embedding(example)}
    for task in tasks_with(store, offered):
        inspect_task(workspace, store, task, offered)
    incoming = recognise(store, incoming, new_data.strict)
    cut = partial(cut_into_tasks, first=new_data.first, increment=new_data.increment, seed=new_data.seed)
    return add_examples(store, classes, drop_former_labels(store, incoming), cut)


def add_examples(
    store: Store,
    classes: list[str],
    incoming: TaskExamples,
    cut: Callable[[list[str]], list[list[str]]] = lambda classes: [classes],
) -> AddedTasks:
    """Add the recognised examples of `classes`, present names or new ones. `cut` divides the new ones into tasks."""
    catalogue = store.catalogue()
    known = set(catalogue.names)
    catalogue.add(len(store.tasks()) + 1, [name for name in classes if name not in known])
    existing = [t for t in store.tasks() if set(classes) & set(map(catalogue.current, store.record(t).image_classes))]
    incoming = _rename(drop_purged(store, incoming), catalogue, classes)
    left = {example.label for example in incoming.training}
    new_classes = [name for name in classes if name not in known and name in left]
    incoming = incoming.map(lambda part: [e for e in part if e.label in known or e.label in left])
    intake = find_news(store, catalogue, incoming)
    require_usable_images(new_classes, intake.new.training)
    cuts = cut(new_classes) if new_classes else []
    warn_of_skipped(intake.new.all)
    # A bad file of a known class is not recorded: it comes as a new photo once it is mended.
    new = intake.new.map(lambda part: [e for e in part if e.label not in known or not e.problem])
    drafts, new, corrected = _place_in_drafts(store, Intake(new, intake.replace), incoming)
    labels = {example.label for example in new.all}
    extended = [name for name in classes if name in known and name in labels]
    tasks = [
        _make_task(names, [] if position else extended, new, corrected)
        for position, names in enumerate(cuts or ([[]] if extended else []))
    ]
    revised = {task: store.examples(task) for task in drafts}
    for task, examples in drafts.items():
        store.revise_task(task, revised[task], examples)
        log.warning("Task %d, which is not learned yet, has taken in new images, labels or paths.", task)
    numbers = store.add_tasks(tasks)
    if extended:
        count = sum(example.label in known for example in new.all)
        photos = "photo" if count == 1 else "photos"
        log.warning("Task %d takes %d new or corrected %s of %s.", numbers[0], count, photos, listing(extended))
    return AddedTasks(numbers, existing, revised)


def take_back(store: Store, added: AddedTasks) -> None:
    """Undo `add_tasks`, unless some of what it added is learned. Replies and cache stay."""
    if not any(map(store.is_learned, [*added.revised, *added.new])):
        for task in reversed(added.new):
            store.remove_task(task)
        for task, examples in added.revised.items():
            store.revise_task(task, store.examples(task), examples)


def _rename(examples: TaskExamples, catalogue: Catalogue, classes: list[str]) -> TaskExamples:
    """Keep the examples of `classes`, under those present names."""
    wanted, labels = set(classes), {example.label for example in examples.all}
    names = {label: name for label in labels if label in catalogue and (name := catalogue.current(label)) in wanted}
    return examples.map(
        lambda part: [
            e if e.label == names[e.label] else replace(e, label=names[e.label]) for e in part if e.label in names
        ]
    )


def _place_in_drafts(
    store: Store, intake: Intake, incoming: TaskExamples
) -> tuple[dict[int, TaskExamples], TaskExamples, dict[Example, str]]:
    """Bring the tasks that are not learned up to date: new photos of their classes, corrected labels, moved files.

    Return those tasks' examples, the photos that need a new task, and the former class of each that it corrects.
    """
    records = {task: store.record(task) for task in store.tasks() if not store.is_learned(task)}
    homes = {name: task for task, record in records.items() for name in record.image_classes}
    drafts = {task: current_examples(store, task) for task in records}
    corrected = {new: old for new in intake.new.all if (old := intake.replace.get(new))}
    changed: dict[int, TaskExamples] = {}
    for task, examples in drafts.items():
        wrong = {old.example for old in corrected.values() if old.task == task}
        kept = examples.map(partial(_without, wrong))
        # Otherwise the new task corrects this one, as it would a learned one.
        if (
            wrong
            and not records[task].relabelled
            and {e.label for e in usable(kept.training)} >= {*records[task].classes}
        ):
            changed[task] = kept
            corrected = {new: old for new, old in corrected.items() if old.task != task}

    arrivals = {task: TaskExamples([], []) for task in (None, *records)}
    destinations = {e: arrivals[None if e in corrected else homes.get(e.label)] for e in intake.new.all}
    for example in intake.new.training:
        destinations[example].training.append(example)
    for example in intake.new.test:
        destinations[example].test.append(example)
    places = {example.key: example for example in usable(incoming.all)} if records else {}
    for task in records:
        had, added = follow_moves(changed.get(task, drafts[task]), places), arrivals[task]
        if added.all or had != drafts[task]:
            changed[task] = TaskExamples(had.training + added.training, had.test + added.test)
    return changed, arrivals[None], {new: old.label for new, old in corrected.items()}


def _without(unwanted: set[Example], examples: list[Example]) -> list[Example]:
    return [example for example in examples if example not in unwanted]


def _make_task(
    classes: list[str], extended: list[str], new: TaskExamples, corrected: dict[Example, str]
) -> tuple[TaskRecord, TaskExamples]:
    order = {name: position for position, name in enumerate(classes + extended)}
    examples = new.map(lambda part: sorted((e for e in part if e.label in order), key=lambda e: order[e.label]))
    relabelled = Counter(corrected[example] for example in examples.all if example in corrected) if corrected else {}
    return TaskRecord(classes=classes, extended=extended, relabelled=relabelled), examples


def remove_task(store: Store, task: int) -> None:
    store.task(task)
    if store.is_learned(task):
        raise CcbmError(f"Task {task} is learned, so it cannot be removed. See: cc tasks rollback --help")
    if task != store.tasks()[-1]:
        raise CcbmError(f"Later tasks build on task {task}. Start with: cc tasks remove {store.tasks()[-1]}")
    if answers := store.task(task).answers:
        log.warning("The %d answers that came with task %d go with it. Teach them again.", answers.count, task)
    store.remove_task(task)
