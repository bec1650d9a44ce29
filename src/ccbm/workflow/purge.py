"""Remove every trace of a task's single images from the project. The user's own files are never touched."""

import logging
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.evaluation.estimates import AccuracyEstimator
from ccbm.cbm.memory import DIRECTIONS
from ccbm.core.files import DRAFTS
from ccbm.data.examples import Example, usable
from ccbm.embedding.vector_cache import VectorCache
from ccbm.errors import CcbmError, listing
from ccbm.serve.reports.page import is_report, photo_folders
from ccbm.store.records import PurgeRecord
from ccbm.store.store import REPORT_FILE, Store
from ccbm.workflow.cbm.measure import by_label
from ccbm.workflow.steps.copies import task_keys
from ccbm.workflow.steps.status import task_statuses
from ccbm.workflow.steps.tasks import photos_digest

log = logging.getLogger(__name__)

# Up to this many, a class's mean and principal directions span its photos' embeddings exactly.
SMALL_CLASS = DIRECTIONS + 1


@dataclass(frozen=True)
class Purge:
    """`removed` and `remains` are for people to read. `small_classes` have so many photos in the task's statistics."""

    task: int
    removed: list[str]
    remains: list[str]
    small_classes: dict[str, int]


def purge(store: Store, task: int) -> Purge:
    """The task is marked first, and a repeat finishes what a kill left."""
    record = store.task(task)
    if record.change:
        raise CcbmError(f"Task {task} has no images: it {record.change}.")
    if not store.is_learned(task):
        raise CcbmError(f"Task {task} is not learned yet, and could not be after a purge. Run: cc cbm train")
    examples, small = store.examples(task), _small_classes(store, task)
    if not record.purged:
        if task_statuses(store)[task - 1].model == "stale":
            log.warning("The model of task %d is stale, and can no longer be renewed.", task)
        store.save_record(task, record.model_copy(update={"purged": _stand_in(store, task, examples.training)}))
    store.remove_examples(task)
    removed = [f"The paths, digests and held-out embeddings or pictures of {record.images + record.test_images} images"]
    first = store.first_labels()[task - 1]
    taken: list[int] = []
    store.rewrite_learned(partial(_without_exemplars, labels=range(first, first + len(record.classes)), taken=taken))
    removed += [f"Its stored examples, from the replay memory of {len(taken)} models"] if taken else []
    kept = np.unique(np.concatenate([task_keys(store, number) for number in store.tasks()]))
    removed.append(f"{_clear_cache(store, kept)} cached embeddings, and all cached activations")
    removed += _remove_report(store)
    if small:
        log.warning(
            "With %d photos or fewer, a class's statistics give away their embeddings: %s.",
            SMALL_CLASS,
            listing((f"{name} ({count})" for name, count in small.items()), limit=10),
        )
    shared = int(np.isin([example.key.encode() for example in usable(examples.all)], kept).sum())
    return Purge(task, removed, _remains(store, examples.all, shared), small)


def _small_classes(store: Store, task: int) -> dict[str, int]:
    """Photos that were added to a known class stand out in the difference between two tasks' statistics."""
    counts: Counter[str] = Counter()
    for number, sign in ((task, 1), (task - 1, -1)):
        if record := store.model(number):
            checkpoint = store.checkpoint(number, record)
            for name, count in zip(checkpoint.model.head.classes, checkpoint.memory.counts.tolist(), strict=True):
                counts[name] += sign * count
    return {name: counts[name] for name in store.task(task).taught if 0 < counts[name] <= SMALL_CLASS}


def _stand_in(store: Store, task: int, training: list[Example]) -> PurgeRecord:
    taught = store.task(task).taught
    photos = {name: photos_digest([example for example in training if example.label == name]) for name in taught}
    if not store.model(task):
        return PurgeRecord(held_out={}, photos=photos, spread=1)
    held_out = dict(Counter(taught[label] for label in store.held_out(task)[0].labels))
    latest = max(number for number in store.tasks() if store.model(number))
    record, counts = store.model(latest), by_label(store.catalogue(latest), held_out)
    if record is None or not counts:
        return PurgeRecord(held_out=held_out, photos=photos, spread=1)
    spread = AccuracyEstimator(store.checkpoint(latest, record)).spread_for(counts, record.correct[-1][task - 1])
    return PurgeRecord(held_out=held_out, photos=photos, spread=spread)


def _without_exemplars(
    tensors: dict[str, NDArray[Any]], labels: range, taken: list[int]
) -> dict[str, NDArray[Any]] | None:
    names = [name for name in tensors if name.startswith("exemplars")]
    keep = next((~np.isin(tensors[name], labels) for name in names if name.endswith("labels")), None)
    if keep is None or keep.all():
        return None
    taken.append(int((~keep).sum()))
    rest = {name: array for name, array in tensors.items() if name not in names}
    return rest | ({name: tensors[name][keep] for name in names} if keep.any() else {})


def _clear_cache(store: Store, kept: NDArray[np.bytes_]) -> int:
    """By keeping only what other tasks have, so that earlier versions of a changed photo go too."""
    for name in ("activations", "selections", "stamps", "keys"):
        if (store.cache / name).exists():
            shutil.rmtree(store.cache / name)
    return sum(VectorCache(folder).keep_only(kept) for folder in store.cache.glob("images/*"))


def _remove_report(store: Store) -> list[str]:
    path = store.root / REPORT_FILE
    for draft in list(store.root.glob(DRAFTS + REPORT_FILE)):
        draft.unlink()
    for folder in photo_folders(path):
        shutil.rmtree(folder)
    if not is_report(path):
        return []
    path.unlink()
    return [f"{REPORT_FILE} with its thumbnails; the next `cc run` writes it again"]


def _remains(store: Store, examples: list[Example], shared: int) -> list[str]:
    remains = [
        "Each class's name, concepts, count, mean and principal directions, and its share of the pooled covariance",
        "The weights learned from them, here and in exported files, and the accuracies measured so far",
        "One digest for each class's photos together, by which the same folder is not learned twice",
    ]
    if files := sorted(path for path in {example.path for example in examples} if path.exists()):
        remains.append(f"{len(files)} of your own files, such as {files[0]}. Delete them yourself")
    if shared:
        remains.append(f"The traces of {shared} images that other tasks have too")
    if pages := [path.name for path in sorted(store.root.glob("*.htm*")) if is_report(path)]:
        remains.append(f"Pages that you asked for, which may show its photos: {listing(pages)}")
    if store.rollbacks():
        remains.append(f"The traces of rolled-back tasks, until you delete {store.rollbacks()[0].parent}")
    return [*remains, "Any report, audit log or backup that you keep elsewhere"]
