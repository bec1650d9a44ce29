"""Read and write what each task has learned: its concept model, and its whole network."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import safetensors.numpy

from ccbm.cbm.checkpoint import Checkpoint, flatten, restore
from ccbm.controller.state import NetworkImages, NetworkState
from ccbm.core.files import DRAFTS, digest_bytes, write_bytes, write_json
from ccbm.store.layout import Item, Layout
from ccbm.store.records import (
    LearnedRecord,
    ModelRecord,
    NetworkRecord,
    read_record,
)
from ccbm.store.tensors import Tensors, read_tensors, write_tensors

_Learned = TypeVar("_Learned", bound=LearnedRecord)
# Each item of learned tensors, with the item and the type of its record.
_RECORDS: dict[Item, tuple[Item, type[LearnedRecord]]] = {
    Item.MODEL_TENSORS: (Item.MODEL_RECORD, ModelRecord),
    Item.NETWORK_TENSORS: (Item.NETWORK_RECORD, NetworkRecord),
}


class LearnedStore:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def path(self, item: Item, task: int = 0, part: object = "") -> Path:
        return self.layout.path(item, task, part)

    def is_learned(self, task: int) -> bool:
        """Say whether a concept model or a whole network has learned the task."""
        return any(self.path(item, task).exists() for item, _ in _RECORDS.values())

    def model(self, task: int) -> ModelRecord | None:
        return self._learned_record(task, Item.MODEL_RECORD, ModelRecord)

    def checkpoint(self, task: int, record: ModelRecord) -> Checkpoint:
        return restore(self._learned_tensors(task, Item.MODEL_TENSORS, record), record.values)

    def save_model(self, task: int, record: ModelRecord, checkpoint: Checkpoint) -> ModelRecord:
        tensors, values = flatten(checkpoint)
        return self._save_learned(task, Item.MODEL_TENSORS, record.model_copy(update={"values": values}), tensors)

    def network(self, task: int) -> NetworkRecord | None:
        return self._learned_record(task, Item.NETWORK_RECORD, NetworkRecord)

    def network_state(self, task: int, record: NetworkRecord) -> NetworkState:
        return NetworkState.from_flat(self._learned_tensors(task, Item.NETWORK_TENSORS, record))

    def save_network(self, task: int, record: NetworkRecord, state: NetworkState, held_out: NetworkImages) -> None:
        """Save a network with its held-out images, resized, since it cannot be measured on embeddings."""
        write_tensors(self.path(Item.HELD_OUT_PICTURES, task), vars(held_out))
        self._save_learned(task, Item.NETWORK_TENSORS, record, state.flat())

    def stored_size(self, task: int) -> int:
        """Count the bytes that the task hands to the next."""
        return sum(path.stat().st_size for item in _RECORDS for path in self.layout.find(item, task))

    def _learned_record(self, task: int, item: Item, record_type: type[_Learned]) -> _Learned | None:
        path = self.path(item, task)
        return read_record(record_type, path) if path.exists() else None

    def _learned_tensors(self, task: int, item: Item, record: LearnedRecord) -> Tensors:
        return read_tensors(self.path(item, task, record.file_digest), record.file_digest)

    def _save_learned(
        self, task: int, item: Item, record: _Learned, tensors: Tensors, digest_field: str = "weights"
    ) -> _Learned:
        """Write the tensors under their digest and then the record, so that the old model stays whole until then."""
        data = safetensors.numpy.save(tensors)
        record = record.model_copy(update={"purged_weights": None, digest_field: digest_bytes(data)})
        write_bytes(self.path(item, task, record.file_digest), data)
        write_json(self.path(_RECORDS[item][0], task), record.model_dump())
        self._remove_replaced(task, item, record)
        return record

    def _remove_replaced(self, task: int, item: Item, record: LearnedRecord | None) -> None:
        for path in self.layout.find(item, task):
            if record is None or path != self.path(item, task, record.file_digest):
                path.unlink()

    def rewrite_learned(self, item: Item, revise: Callable[[Tensors], Tensors | None]) -> int:
        """Pass every task's `item` through `revise`, undone tasks' too, and count those that it changed.

        None keeps the tensors as they are. Each stays the same model to the tasks that were built on it. Whatever a
        kill left in their folders goes.
        """
        changed = 0
        for layout in self.layout.with_rollbacks():
            store = LearnedStore(layout)
            for task in store.layout.task_folders():
                record = store._learned_record(task, *_RECORDS[item])
                store._remove_replaced(task, item, record)
                if record and (tensors := revise(store._learned_tensors(task, item, record))):
                    store._save_learned(task, item, record, tensors, "purged_weights")
                    changed += 1
                for draft in list(store.layout.task_folder(task).glob(f"{DRAFTS}*")):
                    draft.unlink()
        return changed
