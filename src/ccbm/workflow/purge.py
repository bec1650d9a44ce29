"""Remove every trace of a task's single images from the project. The user's own files are never touched."""

import logging
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.evaluation.estimates import AccuracyEstimator
from ccbm.cbm.memory import DIRECTIONS
from ccbm.core.files import DRAFTS
from ccbm.data.examples import Example, usable
from ccbm.embedding.vector_cache import VectorCache
from ccbm.errors import CcbmError, listing
from ccbm.serve.reports.page import is_report
from ccbm.store.layout import ROLLBACKS_FOLDER, Item, Traces
from ccbm.store.learned import LearnedStore
from ccbm.store.records import PurgeRecord
from ccbm.store.store import Store
from ccbm.store.tensors import Tensors, read_tensors, write_tensors
from ccbm.workflow.cbm.measure import counts_by_label
from ccbm.workflow.steps.copies import task_keys
from ccbm.workflow.steps.known_classes import photos_digest
from ccbm.workflow.steps.status import task_statuses

log = logging.getLogger(__name__)

# Up to this many, a class's mean and principal directions span its photos' embeddings exactly.
SMALL_CLASS = DIRECTIONS + 1


@dataclass(frozen=True)
class Purge:
    """What a purge `removed` and what `remains`, in words. `small_classes` have so few photos in the statistics."""

    task: int
    removed: list[str]
    remains: list[str]
    small_classes: dict[str, int]


def purge(store: Store, task: int) -> Purge:
    """Purge a learned task. It is marked first, so a repeat finishes what a kill left."""
    record = store.task(task)
    if not record.has_images:
        raise CcbmError(f"Task {task} has no images: it {record.describe_change()}.")
    if not store.is_learned(task):
        raise CcbmError(f"Task {task} is not learned yet, and could not be after a purge. Run: cc cbm train")
    examples, small_classes = store.examples(task), _small_classes(store, task)
    if not record.purged:
        if task_statuses(store)[task - 1].model == "stale":
            log.warning("The model of task %d is stale, and can no longer be renewed.", task)
        store.save_task(task, record.model_copy(update={"purged": _summarise_images(store, task, examples.training)}))
    kept_keys = np.unique(np.concatenate([task_keys(store, number) for number in store.tasks()]))
    counts: Counter[Traces] = Counter()
    for item in Item:
        counts[item.traces] += _remove_traces(store, task, item, kept_keys)
    removed = [f"The paths, digests and held-out embeddings or pictures of {record.images + record.test_images} images"]
    if counts[Traces.EXEMPLARS]:
        removed.append(f"Its stored examples, from the replay memory of {counts[Traces.EXEMPLARS]} models")
    removed.append(f"{counts[Traces.EMBEDDINGS]} cached embeddings and sets of patches, and all cached activations")
    if counts[Traces.ANSWERS]:
        removed.append(f"{counts[Traces.ANSWERS]} answers about single photos; the rows learned from them stay")
    if counts[Traces.THUMBNAILS]:
        removed.append(f"{Item.REPORT.pattern} with its thumbnails; the next `cc run` writes it again")
    if small_classes:
        log.warning(
            "With %d photos or fewer, a class's statistics give away their embeddings: %s.",
            SMALL_CLASS,
            listing((f"{name} ({count})" for name, count in small_classes.items()), limit=10),
        )
    shared_count = int(np.isin([example.key.encode() for example in usable(examples.all)], kept_keys).sum())
    return Purge(task, removed, _describe_remains(store, examples.all, shared_count), small_classes)


def _remove_traces(store: Store, task: int, item: Item, kept_keys: NDArray[np.bytes_]) -> int:
    """Do to an item what the layout's table says, and count the files, vectors or models that this changed."""
    paths = store.layout.find(item, task)
    match item.traces:
        case Traces.NONE:
            return 0
        case Traces.THROUGHOUT:
            for path in paths:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            return len(paths)
        case Traces.PICTURES:
            for path in paths:
                write_tensors(path, {name: array[:0] for name, array in read_tensors(path).items()})
            return len(paths)
        case Traces.EMBEDDINGS:  # Only what other tasks have is kept, so earlier versions of a changed photo go too.
            return sum(VectorCache(folder).keep_only(kept_keys) for path in paths for folder in path.iterdir())
        case Traces.EXEMPLARS:
            drop = partial(_drop_exemplars, class_ids=store.class_ids(task))
            stores = map(LearnedStore, store.layout.with_rollbacks())
            return sum(each.rewrite_learned(item, n, drop) for each in stores for n in each.layout.task_folders())
        case Traces.ANSWERS:
            kept = {key.decode() for key in kept_keys.tolist()}
            return store.keep_answers(lambda answer: answer.photo is None or answer.photo in kept)
        case Traces.THUMBNAILS:
            pages = list(filter(is_report, paths))
            for path in [*store.root.glob(DRAFTS + item.pattern), *pages]:
                path.unlink()
            return len(pages)


def _drop_exemplars(tensors: Tensors, class_ids: range) -> Tensors | None:
    names = [name for name in tensors if name.startswith("exemplars")]
    keep = next((~np.isin(tensors[name], class_ids) for name in names if name.endswith("labels")), None)
    if keep is None or keep.all():
        return None
    rest = {name: array for name, array in tensors.items() if name not in names}
    return rest | ({name: tensors[name][keep] for name in names} if keep.any() else {})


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


def _summarise_images(store: Store, task: int, training: list[Example]) -> PurgeRecord:
    classes = store.task(task).image_classes
    photos = {name: photos_digest(example for example in training if example.label == name) for name in classes}
    if not store.model(task):
        return PurgeRecord(held_out={}, photos=photos, spread=1)
    held_out = dict(Counter(classes[label] for label in store.held_out(task)[0].labels))
    latest = store.latest_task()
    record, counts = store.model(latest), counts_by_label(store.catalogue(latest), held_out)
    if record is None or not counts:
        return PurgeRecord(held_out=held_out, photos=photos, spread=1)
    spread = AccuracyEstimator(store.checkpoint(latest, record)).fit_spread(counts, record.correct[-1][task - 1])
    return PurgeRecord(held_out=held_out, photos=photos, spread=spread)


def _describe_remains(store: Store, examples: list[Example], shared_count: int) -> list[str]:
    remains = [
        "Each class's name, concepts, count, mean and principal directions, and its share of the pooled covariance",
        "The weights learned from them, here and in exported files, and the accuracies measured so far",
        "One digest for each class's photos together, by which the same folder is not learned twice",
    ]
    if files := sorted(path for path in {example.path for example in examples} if path.exists()):
        remains.append(f"{len(files)} of your own files, such as {files[0]}. Delete them yourself")
    if shared_count:
        remains.append(f"The traces of {shared_count} images that other tasks have too")
    if pages := [path.name for path in sorted(store.root.glob("*.htm*")) if is_report(path)]:
        remains.append(f"Pages that you asked for, which may show its photos: {listing(pages)}")
    if store.layout.rollbacks():
        remains.append(f"The traces of rolled-back tasks, until you delete {store.root / ROLLBACKS_FOLDER}")
    return [*remains, "Any report, audit log or backup that you keep elsewhere"]
