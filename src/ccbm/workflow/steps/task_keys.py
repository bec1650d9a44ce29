"""Find the tasks that have certain images, without reading every task's examples."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccbm.data.examples import digests_of
from ccbm.embedding.vector_cache import key_array, map_array, match_keys, save_array
from ccbm.store.layout import Item
from ccbm.store.store import Store


def tasks_with(store: Store, keys: Iterable[str]) -> list[int]:
    """List the tasks that have an image with one of these digests, of its file or its pixels."""
    wanted = key_array(sorted(set(keys)))
    return [task for task in store.tasks() if len(wanted) and _has_any(store, task, wanted)]


def forget_keys(store: Store, task: int) -> None:
    """Drop the index of a task whose images are to get more digests."""
    _index_path(store, task).unlink(missing_ok=True)


def _index_path(store: Store, task: int) -> Path:
    return store.path(Item.KEYS) / f"{store.record(task).data}-all.npy"


def _has_any(store: Store, task: int, wanted: NDArray[np.bytes_]) -> bool:
    record = store.record(task)
    if record.purged or not record.has_images:
        return False
    if not store.is_learned(task) or record.partly_purged:  # Only examples that cannot change are cached.
        return not set(wanted.astype(str).tolist()).isdisjoint(digests_of(store.examples(task).all))
    path = _index_path(store, task)
    if (keys := map_array(path)) is None or keys.dtype != wanted.dtype:
        keys = key_array(sorted(digests_of(store.examples(task).all)))
        save_array(path, keys)
    return bool(len(match_keys(wanted, keys)[0]))
