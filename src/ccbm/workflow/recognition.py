"""Know photos by their pixels: those that come in, and those that a task recorded without them."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ccbm.core.arrays import unit_length
from ccbm.data.examples import Example, usable
from ccbm.data.originals import inspect_existing, inspect_photos, is_embedding
from ccbm.history.history import History
from ccbm.history.task import Task
from ccbm.store.records import TaskExamples
from ccbm.workflow.embedders import Embedders

log = logging.getLogger(__name__)

_SAME_EMBEDDING = 0.9995  # A cosine. Another machine's arithmetic stays above it.


def recognise(history: History, incoming: TaskExamples, strict: bool = False) -> TaskExamples:
    """Give each photo its pixels' digests, and the key of any photo in the project that shows the same.

    Only files that the project has not seen are decoded. With `strict`, one that cannot be is an error.
    """
    photos = [example for example in incoming.all if not is_embedding(example)]
    known = {example.key: example for example in _inspected_examples(history, (photo.key for photo in photos))}
    new = inspect_photos([photo for photo in photos if photo.key not in known], strict)
    by_pixels = {e.pixels[0]: e for e in _inspected_examples(history, (e.pixels[0] for e in new if e.pixels))}
    known |= {photo.key: by_pixels.get(photo.pixels[0], photo) for photo in new if photo.pixels}

    def as_known(example: Example) -> Example:
        same = known.get(example.key)
        return replace(example, key=same.key, pixels=same.pixels, decoding=same.decoding) if same else example

    return incoming.map(lambda part: list(map(as_known, part))) if known else incoming


def _inspected_examples(history: History, digests: Iterable[str]) -> list[Example]:
    """List the inspected photos of the tasks that have any of these digests, oldest first."""
    return [e for task in history.tasks_with(digests) for e in task.examples.all if e.key and e.pixels]


def inspect_task(embedders: Embedders, task: Task, offered: Mapping[str, Example]) -> None:
    """Inspect a task's photos that an earlier format recorded, where they still exist or are `offered` by their keys.

    Those that the decoder now shows otherwise are embedded again. Every other embedding stays as it is.
    """
    waiting = [offered.get(e.key, e) for e in usable(task.examples.all) if not e.pixels and not is_embedding(e)]
    found = {photo.key: photo for photo in inspect_existing(waiting) if photo.pixels}
    if not found:
        return
    affected = [photo for photo in found.values() if photo.decoding]
    if affected and _embed_again(embedders, affected) and task.is_learned:
        task.store.update_task(task.number, renewals=task.record.renewals + 1)
        log.warning(
            "Task %d was learned from %d photos whose colours or depth were misread. They are embedded again, so its "
            "concepts and its model are stale. cc run renews both.",
            task.number,
            len(affected),
        )

    def complete(example: Example) -> Example:
        photo = found.get(example.key)
        return replace(example, pixels=photo.pixels, decoding=photo.decoding) if photo else example

    task.key_index.unlink(missing_ok=True)  # Its images get more digests.
    task.store.save_examples(task.number, task.examples.map(lambda part: list(map(complete, part))))


def _embed_again(embedders: Embedders, photos: list[Example]) -> bool:
    """Embed photos as they are decoded now, and say whether that may differ from what they were learned as."""
    embedder = embedders.features
    former = [replace(photo, decoding=0) for photo in photos]
    embedders.fill(photos)
    if embedder.missing(former):
        return True
    cosines = (unit_length(embedder(photos)) * unit_length(embedder(former))).sum(axis=1)
    return bool(cosines.min() < _SAME_EMBEDDING)
