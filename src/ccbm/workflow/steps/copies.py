"""Warn of an image that is in two classes, or in both training and test data."""

import logging

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.catalogue import Catalogue
from ccbm.data.examples import Example, usable
from ccbm.embedding.vector_cache import key_array, map_array, match_keys, save_array
from ccbm.errors import listing
from ccbm.store.layout import Item
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store

log = logging.getLogger(__name__)


def task_keys(store: Store, task: int) -> NDArray[np.bytes_]:
    """Return the sorted digests of a task's images. They are cached, so a new task need not read earlier examples."""
    record = store.task(task)
    if record.purged or not record.has_images:
        return key_array([])
    path = store.path(Item.KEYS) / f"{record.data}.npy"
    if (keys := map_array(path)) is None or keys.dtype != key_array([]).dtype:
        keys = np.unique(key_array([example.key for example in usable(store.examples(task).all)]))
        save_array(path, keys)
    return keys


def warn_of_copies(store: Store, catalogue: Catalogue, fresh: list[TaskExamples]) -> None:
    """Look for copies among the `fresh` examples, and between those and the project's."""
    keys = np.unique(key_array([example.key for examples in fresh for example in usable(examples.all)]))
    sharing = [task for task in store.tasks() if len(keys) and len(match_keys(keys, task_keys(store, task))[0])]
    parts, new = [*map(store.examples, sharing), *fresh], {key.decode() for key in keys.tolist()}
    training = [example for part in parts for example in usable(part.training) if example.key in new]
    test = [example for part in parts for example in usable(part.test) if example.key in new]
    names = {label: catalogue.current(label) for label in {example.label for example in training + test}}
    first: dict[str, Example] = {}
    doubles = [
        f"{example.location} (as {first[example.key].location})"
        for example in training
        if names[first.setdefault(example.key, example).label] != names[example.label]
    ]
    if doubles:
        log.warning("These images are also in another class: %s.", listing(doubles, limit=3))
    if leaks := [example.location for example in test if example.key in first]:
        log.warning("These test images are also training images, which flatters accuracy: %s.", listing(leaks, limit=3))
