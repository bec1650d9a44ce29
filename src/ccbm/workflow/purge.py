"""Remove every trace of a task's single images from the project. The user's own files are never touched."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ccbm.cbm.evaluation.estimates import AccuracyEstimator
from ccbm.cbm.statistics import DIRECTIONS
from ccbm.cbm.strategies import strategy_named
from ccbm.data.examples import Example, usable
from ccbm.errors import CcbmError, listing
from ccbm.serve.inbox import Inbox, is_inbox
from ccbm.serve.reports.page import is_report
from ccbm.store.decisions import DecisionStore
from ccbm.store.inboxes import inbox_folders, register_inbox
from ccbm.store.layout import Item, Traces
from ccbm.store.records import PurgeRecord
from ccbm.store.rollbacks import UndoneTasks, rollbacks
from ccbm.store.store import Store
from ccbm.workflow.cbm.measure import counts_by_label, with_model_labels
from ccbm.workflow.steps.purging import finish_purges, select_unused, with_twins
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.spans import task_span
from ccbm.workflow.steps.status import task_statuses
from ccbm.workflow.steps.task_keys import tasks_with

log = logging.getLogger(__name__)

# Up to this many, a class's mean and principal directions span its photos' embeddings exactly.
SMALL_CLASS = DIRECTIONS + 1
_FINGERPRINTS_REMAIN = (
    "48-bit fingerprints of each photo's file and pixels, by which it is passed over if it comes again"
)


@dataclass(frozen=True)
class Purge:
    """What a purge `removed` and what `remains`, in words. `small_classes` have so few photos in the statistics."""

    task: int
    removed: list[str]
    remains: list[str]
    small_classes: dict[str, int]


def purge(
    store: Store, task: int, undone: bool, confirm: Callable[[], bool] | None, inbox: Path | None = None
) -> Purge:
    """Purge a learned task, or the rolled-back ones of that number, and finish any other purge.

    If the project would lose more than the photos, a warning says so first, and `confirm` is asked.
    `inbox` is one that the project does not know yet.
    """
    if inbox:
        if not is_inbox(inbox):
            raise CcbmError(f"{inbox} is no inbox. Name the folder that cc serve --inbox was given.")
        register_inbox(store.root, Inbox(inbox))
    holders = [rollback for rollback in rollbacks(store) if task in rollback.tasks]
    if holders and (undone or task not in store.tasks()):
        return _purge_undone(store, task, holders)
    if undone:
        raise CcbmError(f"No rollback has set a task {task} aside. See: cc status")
    record, examples = store.task(task), store.examples(task)
    if not record.has_images:
        raise CcbmError(f"Task {task} has no images: it {record.describe_change()}.")
    if not store.is_learned(task):
        raise CcbmError(f"Task {task} is not learned yet, and could not be after a purge. Run: cc cbm train")
    small_classes = _small_classes(store, task)
    if not record.purged:
        photos = {example.key for example in with_twins(store, examples.all)}
        sharing = [later for later in tasks_with(store, photos) if not store.is_learned(later)]
        _require_unneeded(store, task, photos, sharing)
        if _warn_of_losses(store, task, photos, sharing) and confirm and not confirm():
            raise CcbmError("Nothing was purged.")
    store.begin_purge(task, record.purged or _summarise_images(store, task))
    removed = _describe_removed(store, record.images + record.test_images, finish_purges(store))
    if small_classes:
        log.warning(
            "With %d photos or fewer, a class's statistics give away their embeddings: %s.",
            SMALL_CLASS,
            listing((f"{name} ({count})" for name, count in small_classes.items()), limit=10),
        )
    remains = [
        "Each class's name, concepts, count, mean and principal directions, and its share of the pooled covariance",
        "The weights learned from them, here and in exported files, and the accuracies measured so far",
    ]
    return Purge(task, removed, remains + _describe_remains(store, examples.all), small_classes)


def _purge_undone(store: Store, task: int, holders: list[UndoneTasks]) -> Purge:
    """Delete rolled-back tasks whole. The photos that the project has been given again stay."""
    examples = [example for holder in holders for example in holder.aside.examples(task).all]
    keys = {example.key for example in examples if example.key}
    unused = {example.key for example in select_unused(store, examples)}
    for holder in holders:
        holder.withdraw(task)
        holder.aside.begin_purge(task, PurgeRecord(held_out={}, spread=1))
    removed = _describe_removed(store, len(unused), finish_purges(store))
    remains = ["Exported files of that task, which the server passes over"]
    if later := sorted({number for rollback in rollbacks(store) for number in rollback.tasks if number > task}):
        remains.append(f"Any statistics that the rolled-back tasks {listing(later)} took over from it")
    if keys - unused:
        remains.append(f"The traces of {len(keys - unused)} images that the project's present tasks have too")
    removed.insert(0, f"The rolled-back task {task}, with its model and statistics")
    return Purge(task, removed, remains + _describe_remains(store, examples), {})


def _require_unneeded(store: Store, task: int, photos: set[str], sharing: list[int]) -> None:
    """Raise if a task that is still to be learned needs these photos. `sharing` are those that have some of them."""
    strategy = strategy_named(model.strategy, store.settings) if (model := store.model(1)) else None
    for later in (number for number in store.tasks() if not store.is_learned(number)):
        relearns = not (strategy and strategy.changes_classes) and task in task_span(store, later)
        asks = any(answer.photo in photos for answer in store.answers(later))
        builds_on = later in sharing and _builds_on(store, later, photos)
        if builds_on or relearns or asks or (strategy and strategy.needs_earlier_images):
            raise CcbmError(
                f"Task {later} is not learned yet, and needs photos of task {task}. First run: cc cbm train"
            )


def _builds_on(store: Store, task: int, photos: set[str]) -> bool:
    """Say whether a task that has some of these photos corrects labels, or has a class with no other to learn from."""
    training = usable(store.examples(task).training)
    spared = {example.label for example in training if example.key not in photos}
    return bool(store.record(task).relabelled) or any(example.label not in spared for example in training)


def _warn_of_losses(store: Store, task: int, photos: set[str], sharing: list[int]) -> bool:
    """Warn of what the project could no longer do after the purge, and say whether there is anything."""
    losses = [
        f"Task {later} is not learned yet, and loses {len(photos.intersection(store.examples(later).keys))} photos "
        f"that task {task} has too. To learn from them first, run: cc cbm train"
        for later in sharing
    ]
    if task_statuses(store)[task - 1].model == "stale":
        losses.append(f"The model of task {task} is stale, and after a purge it can no longer be renewed.")
    if (model := store.model(1)) and strategy_named(model.strategy, store.settings).needs_earlier_images:
        losses.append(
            f"{model.strategy} learns from the images of all tasks so far, so after a purge this project cannot learn "
            "any new task. To go on learning, change the strategy before you purge: cc cbm train --strategy anchored"
        )
    for loss in losses:
        log.warning("%s", loss)
    return bool(losses)


def _describe_removed(store: Store, image_count: int, counts: Counter[Traces]) -> list[str]:
    removed = [f"The paths, digests and held-out embeddings or pictures of {image_count} images"]
    if partly := [task for task in store.tasks() if (record := store.record(task)).partly_purged and not record.purged]:
        removed.append(f"The same from task {listing(partly)}, which had purged photos too and cannot be learned again")
    if counts[Traces.COPIES]:
        removed.append(f"The copies of {counts[Traces.COPIES]} images or embeddings that a Python program gave")
    if counts[Traces.EXEMPLARS]:
        removed.append(f"Its stored examples, from the replay memory of {counts[Traces.EXEMPLARS]} models")
    removed.append(f"{counts[Traces.EMBEDDINGS]} cached embeddings and sets of patches, and all cached activations")
    if counts[Traces.ANSWERS]:
        removed.append(f"{counts[Traces.ANSWERS]} answers about single photos; the rows learned from them stay")
    if counts[Traces.DECISIONS]:
        removed.append(f"The review's decisions about {counts[Traces.DECISIONS]} photos, and its copies of them")
    if counts[Traces.INBOX]:
        removed.append(f"{counts[Traces.INBOX]} photos in inboxes, with the labels that clients reported")
    if counts[Traces.THUMBNAILS]:
        removed.append(f"{Item.REPORT.pattern} with its thumbnails; the next `cc run` writes it again")
    return removed


def _small_classes(store: Store, task: int) -> dict[str, int]:
    """Count the task's photos in its small classes.

    Photos that were added to a known class stand out in the difference between two tasks' statistics.
    """
    counts: Counter[str] = Counter()
    for number, sign in ((task, 1), (task - 1, -1)):
        if record := store.model(number):
            checkpoint = store.checkpoint(number, record)
            for name, count in zip(checkpoint.model.head.classes, checkpoint.memory.counts.tolist(), strict=True):
                counts[name] += sign * count
    return {name: counts[name] for name in store.task(task).image_classes if 0 < counts[name] <= SMALL_CLASS}


def _summarise_images(store: Store, task: int) -> PurgeRecord:
    latest = store.latest_task()
    if not store.model(task) or not (record := store.model(latest)):
        return PurgeRecord(held_out={}, spread=1)
    classes, catalogue = store.task(task).image_classes, store.catalogue(latest)
    images = StandingExamples(store, latest).held_out(task)[0]
    held_out = dict(Counter(classes[label] for label in images.labels))
    if not (counts := counts_by_label(catalogue, held_out)):
        return PurgeRecord(held_out=held_out, spread=1)
    checkpoint, images = store.checkpoint(latest, record), with_model_labels(catalogue, classes, images)
    correct = int((checkpoint.model.labels(images.features) == images.labels).sum())
    return PurgeRecord(held_out=held_out, spread=AccuracyEstimator(checkpoint).fit_spread(counts, correct))


def _describe_remains(store: Store, examples: list[Example]) -> list[str]:
    remains = [_FINGERPRINTS_REMAIN]
    copies = store.path(Item.COPIES)
    if files := sorted(path for path in {e.path for e in examples} if path.exists() and path.parent != copies):
        remains.append(f"{len(files)} of your own files, such as {files[0]}. Delete them yourself")
    keys = [example.key for example in examples]
    if sharers := [other.root for other in store.cache_sharers() if _has_any(other, set(keys))]:
        remains.append(f"The cached embeddings of photos that other projects have too: {listing(sharers)}")
    if pages := [path.name for path in sorted(store.root.glob("*.htm*")) if is_report(path)]:
        remains.append(f"Pages that you asked for, which may show its photos: {listing(pages)}")
    if awaited := DecisionStore(store).awaited_photos():
        remains.append(f"The copies of {len(awaited)} other photos, whose labels in a review are not learned yet")
    for folder in inbox_folders(store.root):
        if not is_inbox(folder):
            remains.append(f"Whatever is in the inbox that was at {folder}. If it has moved, name it with --inbox")
        elif count := len(Inbox(folder).photos()):
            remains.append(f"{count} other photos in the inbox {folder}, which you may delete at any time")
    return [*remains, "Any report, audit log, backup or other inbox that you keep elsewhere"]


def _has_any(store: Store, keys: set[str]) -> bool:
    return any(not keys.isdisjoint(owner.examples(task).keys) for owner, task in store.every_task())
