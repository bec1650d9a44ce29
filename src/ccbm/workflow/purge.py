"""Remove every trace of a task's single images from the project. The user's own files are never touched."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ccbm.cbm.evaluation.estimates import AccuracyEstimator
from ccbm.cbm.statistics import DIRECTIONS
from ccbm.cbm.strategies import strategy_named
from ccbm.data.examples import Example, digests_of, usable
from ccbm.data.originals import inspect_existing
from ccbm.errors import CcbmError, listing
from ccbm.history.history import History
from ccbm.history.task import Task
from ccbm.serve.inbox import Inbox, is_inbox
from ccbm.serve.reports.page import is_report
from ccbm.store.decisions import DecisionStore
from ccbm.store.erasure import Erasure
from ccbm.store.inboxes import clear_purged, inbox_folders, register_inbox
from ccbm.store.layout import Item, Traces
from ccbm.store.records import PurgeRecord
from ccbm.store.rollbacks import UndoneTasks, rollbacks
from ccbm.store.store import Store
from ccbm.workflow.measure import counts_by_label, with_model_labels
from ccbm.workflow.workspace import Workspace

log = logging.getLogger(__name__)

# Up to this many, a class's mean and principal directions span its photos' embeddings exactly.
SMALL_CLASS = DIRECTIONS + 1
_FINGERPRINTS_REMAIN = (
    "48-bit fingerprints of each photo's file and pixels, by which it is passed over if it comes again"
)


@dataclass(frozen=True)
class Purge:
    """What a purge did.

    Attributes:
        task: The task whose photos were purged.
        removed: What is gone, in words.
        remains: What is left, in words.
        small_classes: The classes with so few photos that their statistics give them away, with those numbers.
    """

    task: int
    removed: list[str]
    remains: list[str]
    small_classes: dict[str, int]


def purge(
    workspace: Workspace, number: int, undone: bool, confirm: Callable[[], bool] | None, inbox: Path | None = None
) -> Purge:
    """Purge a learned task, or the rolled-back ones of that number, and finish any other purge.

    If the project would lose more than the photos, a warning says so first, and `confirm` is asked.
    `inbox` is one that the project does not know yet.
    """
    history = workspace.history
    if inbox:
        if not is_inbox(inbox):
            raise CcbmError(f"{inbox} is no inbox. Name the folder that cc serve --inbox was given.")
        register_inbox(workspace.store.root, Inbox(inbox))
    holders = [rollback for rollback in rollbacks(workspace.store) if number in rollback.tasks]
    if holders and (undone or number > len(history)):
        return _purge_undone(workspace, number, holders)
    if undone:
        raise CcbmError(f"No rollback has set a task {number} aside. See: cc status")
    task = history.task(number)
    record = task.record
    if not record.has_images:
        raise CcbmError(f"Task {number} has no images: it {record.describe_change()}.")
    if not task.is_learned:
        raise CcbmError(f"Task {number} is not learned yet, and could not be after a purge. Run: cc cbm train")
    examples = task.examples.all
    small_classes = _small_classes(history.up_to(number))
    if not record.purged:
        photos = {example.key for example in _with_twins(history, examples)}
        sharing = [later for later in history.tasks_with(photos) if not later.is_learned]
        _require_unneeded(history, task, photos, sharing)
        if _warn_of_losses(history, task, photos, sharing) and confirm and not confirm():
            raise CcbmError("Nothing was purged.")
    workspace.store.begin_purge(number, record.purged or _summarise_images(history.learned, task))
    counts = _finish_purges(workspace)
    removed = _describe_removed(workspace.history, record.images + record.test_images, counts)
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
    return Purge(number, removed, remains + _describe_remains(workspace.store, examples), small_classes)


def _purge_undone(workspace: Workspace, number: int, holders: list[UndoneTasks]) -> Purge:
    """Delete rolled-back tasks whole. The photos that the project has been given again stay."""
    examples = [example for holder in holders for example in holder.aside.examples(number).all]
    keys = {example.key for example in examples if example.key}
    unused = {example.key for example in _select_unused(workspace.history, examples)}
    for holder in holders:
        holder.withdraw(number)
        holder.aside.begin_purge(number, PurgeRecord(held_out={}, spread=1))
    counts = _finish_purges(workspace)
    removed = [f"The rolled-back task {number}, with its model and statistics"]
    removed += _describe_removed(workspace.history, len(unused), counts)
    remains = ["Exported files of that task, which the server passes over"]
    later = sorted({task.number for task in workspace.history.undone if task.number > number})
    if later:
        remains.append(f"Any statistics that the rolled-back tasks {listing(later)} took over from it")
    if keys - unused:
        remains.append(f"The traces of {len(keys - unused)} images that the project's present tasks have too")
    return Purge(number, removed, remains + _describe_remains(workspace.store, examples), {})


def resume_purges(workspace: Workspace) -> None:
    """Finish the purges that a kill left. An inbox that refuses leaves them unfinished, and stops no other work."""
    tasks = listing(sorted({task.number for task in workspace.history.unfinished_purges()}))
    _store_fingerprints(workspace.history)
    try:
        clear_purged(workspace.store.root)
    except CcbmError as error:
        log.warning("The purge of task %s is still unfinished. %s", tasks, error)
        return
    _finish_purges(workspace)
    log.warning("Finished the purge of task %s, which had been interrupted.", tasks)


def _finish_purges(workspace: Workspace) -> Counter[Traces]:
    """Erase the photos of every task whose purge has begun, and only then end those purges."""
    store = workspace.store
    _store_fingerprints(workspace.history)
    counts = Erasure(store).run()
    for holder in rollbacks(store):
        for number in filter(holder.aside.is_purging, holder.tasks):
            if holder.is_withdrawn(number):
                holder.delete(number)
            else:  # It was rolled back while its purge was unfinished, and can still come back.
                holder.aside.end_purge(number)
    for number in filter(store.is_purging, store.tasks()):
        store.end_purge(number)
    return counts


def _store_fingerprints(history: History) -> None:
    """Remember the photos that the unfinished purges still list. From then on the fingerprints say what is erased."""
    for task in history.unfinished_purges():
        if task.store.path(Item.EXAMPLES, task.number).exists():
            examples = task.store.stored_examples(task.number).all
            if task in history.undone:
                examples = _select_unused(history, examples)
            history.store.purged_photos().add(_with_twins(history, examples))


def _with_twins(history: History, examples: list[Example]) -> list[Example]:
    """List some photos, and those in any task that have their pixels under other tags."""
    photos = [example for example in inspect_existing(examples) if example.key]
    pixels = {known for photo in photos for known in photo.pixels}
    tasks = (*history, *history.undone) if pixels else ()
    return photos + [example for task in tasks for example in task.examples.all if pixels.intersection(example.pixels)]


def _select_unused(history: History, examples: list[Example]) -> list[Example]:
    """Keep the photos that no present task has."""
    in_use = digests_of(example for task in history.tasks_with(digests_of(examples)) for example in task.examples.all)
    return [example for example in examples if example.key and in_use.isdisjoint(example.digests)]


# What a purge would cost


def _require_unneeded(history: History, task: Task, photos: set[str], sharing: list[Task]) -> None:
    """Raise if a task that is still to be learned needs these photos. `sharing` are those that have some of them."""
    strategy = strategy_named(history.strategy, history.store.settings) if history.strategy else None
    for later in (other for other in history if not other.is_learned):
        relearns = not (strategy and strategy.changes_classes) and task.number in history.up_to(later.number).span()
        asks = any(answer.photo in photos for answer in later.answers)
        builds_on = later in sharing and _builds_on(later, photos)
        if builds_on or relearns or asks or (strategy and strategy.needs_earlier_images):
            raise CcbmError(
                f"Task {later.number} is not learned yet, and needs photos of task {task.number}. "
                "First run: cc cbm train"
            )


def _builds_on(task: Task, photos: set[str]) -> bool:
    """Say whether a task that has some of these photos corrects labels, or has a class with no other to learn from."""
    training = usable(task.examples.training)
    spared = {example.label for example in training if example.key not in photos}
    return bool(task.record.relabelled) or any(example.label not in spared for example in training)


def _warn_of_losses(history: History, task: Task, photos: set[str], sharing: list[Task]) -> bool:
    """Warn of what the project could no longer do after the purge, and say whether there is anything."""
    losses = [
        f"Task {later.number} is not learned yet, and loses {len(photos.intersection(later.examples.keys))} photos "
        f"that task {task.number} has too. To learn from them first, run: cc cbm train"
        for later in sharing
    ]
    if history.statuses[task.number - 1].model == "stale":
        losses.append(f"The model of task {task.number} is stale, and after a purge it can no longer be renewed.")
    if history.strategy and strategy_named(history.strategy, history.store.settings).needs_earlier_images:
        losses.append(
            f"{history.strategy} learns from the images of all tasks so far, so after a purge this project cannot "
            "learn any new task. To go on learning, change the strategy before you purge: "
            "cc cbm train --strategy anchored"
        )
    for loss in losses:
        log.warning("%s", loss)
    return bool(losses)


# What it removed, and what remains


def _describe_removed(history: History, image_count: int, counts: Counter[Traces]) -> list[str]:
    removed = [f"The paths, digests and held-out embeddings or pictures of {image_count} images"]
    partly = [task.number for task in history if task.record.partly_purged and not task.record.purged]
    if partly:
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


def _small_classes(history: History) -> dict[str, int]:
    """Count the last task's photos in its small classes.

    Photos that were added to a known class stand out in the difference between two tasks' statistics.
    """
    counts = _count_photos(history)
    counts.subtract(_count_photos(history.earlier))
    return {name: counts[name] for name in history.last.record.image_classes if 0 < counts[name] <= SMALL_CLASS}


def _count_photos(history: History) -> Counter[str]:
    """Count each class's photos in the statistics of the last task's model, if it has one."""
    if not (history and history.last.model):
        return Counter()
    checkpoint = history.last.load_checkpoint()
    return Counter(dict(zip(checkpoint.model.head.classes, checkpoint.memory.counts.tolist(), strict=True)))


def _summarise_images(learned: History, task: Task) -> PurgeRecord:
    """Work out what stands in for a task's held-out images, by the latest model's accuracy on them."""
    if not task.model:
        return PurgeRecord(held_out={}, spread=1)
    classes = task.record.image_classes
    images = learned.held_out(task)[0]
    held_out = dict(Counter(classes[label] for label in images.labels))
    counts = counts_by_label(learned.catalogue, held_out)
    if not counts:
        return PurgeRecord(held_out=held_out, spread=1)
    checkpoint = learned.last.load_checkpoint()
    images = with_model_labels(learned.catalogue, classes, images)
    correct = int((checkpoint.model.labels(images.features) == images.labels).sum())
    return PurgeRecord(held_out=held_out, spread=AccuracyEstimator(checkpoint).fit_spread(counts, correct))


def _describe_remains(store: Store, examples: list[Example]) -> list[str]:
    remains = [_FINGERPRINTS_REMAIN]
    copies = store.path(Item.COPIES)
    files = sorted(path for path in {e.path for e in examples} if path.exists() and path.parent != copies)
    if files:
        remains.append(f"{len(files)} of your own files, such as {files[0]}. Delete them yourself")
    keys = {example.key for example in examples}
    sharers = [other.root for other in store.cache_sharers() if _has_any(other, keys)]
    if sharers:
        remains.append(f"The cached embeddings of photos that other projects have too: {listing(sharers)}")
    pages = [path.name for path in sorted(store.root.glob("*.htm*")) if is_report(path)]
    if pages:
        remains.append(f"Pages that you asked for, which may show its photos: {listing(pages)}")
    awaited = DecisionStore(store).awaited_photos()
    if awaited:
        remains.append(f"The copies of {len(awaited)} other photos, whose labels in a review are not learned yet")
    for folder in inbox_folders(store.root):
        if not is_inbox(folder):
            remains.append(f"Whatever is in the inbox that was at {folder}. If it has moved, name it with --inbox")
            continue
        count = len(Inbox(folder).photos())
        if count:
            remains.append(f"{count} other photos in the inbox {folder}, which you may delete at any time")
    return [*remains, "Any report, audit log, backup or other inbox that you keep elsewhere"]


def _has_any(store: Store, keys: set[str]) -> bool:
    return any(not keys.isdisjoint(owner.examples(task).keys) for owner, task in store.every_task())
