"""Read and write what each task has learned: its concept model, and its whole network.

A concept model's file holds its names, its replay memory and an index, by which its other tensors are found among the
project's parts. Without an index, as in format 1 and for networks, a file holds all tensors itself.
"""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from ccbm.cbm.checkpoint import Checkpoint, flatten, restore
from ccbm.controller.state import NetworkImages, NetworkState
from ccbm.core.files import DRAFTS, digest_bytes, digest_file, write_bytes, write_json
from ccbm.errors import CcbmError
from ccbm.store.layout import Item, Layout
from ccbm.store.parts import Index, Parts, parts_of
from ccbm.store.records import (
    LearnedRecord,
    ModelRecord,
    NetworkRecord,
    read_record,
)
from ccbm.store.tensors import DamagedFileError, Tensors, peek_tensor, read_tensors, write_tensors

_Learned = TypeVar("_Learned", bound=LearnedRecord)
# Each item of learned tensors, with the item and the type of its record.
_RECORDS: dict[Item, tuple[Item, type[LearnedRecord]]] = {
    Item.MODEL_TENSORS: (Item.MODEL_RECORD, ModelRecord),
    Item.NETWORK_TENSORS: (Item.NETWORK_RECORD, NetworkRecord),
}
_INDEX = "parts"
_INDEX_TYPE = TypeAdapter(Index)
_VALUES = "values"  # What a checkpoint has beside its arrays, as JSON.
# Tensors whose names start so are of single images. They never go into a part, which a purge could not rewrite.
_EXEMPLARS = "exemplars"


class LearnedStore:
    """`changes` counts, by task, the writes through this store. By it a reader knows what it must read again."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.changes: Counter[int] = Counter()
        self._parts = Parts(layout.path(Item.MODEL_PARTS))

    def path(self, item: Item, task: int = 0, part: object = "") -> Path:
        return self.layout.path(item, task, part)

    def is_learned(self, task: int) -> bool:
        """Say whether a concept model or a whole network has learned the task."""
        return any(self.path(item, task).exists() for item, _ in _RECORDS.values())

    def model(self, task: int) -> ModelRecord | None:
        return self._learned_record(task, Item.MODEL_RECORD, ModelRecord)

    def checkpoint(self, task: int, record: ModelRecord) -> Checkpoint:
        tensors = self._learned_tensors(task, Item.MODEL_TENSORS, record)
        return restore(tensors, _pop_values(tensors, record))

    def model_concepts(self, task: int, record: ModelRecord) -> list[str]:
        """List a model's concepts, without reading its parts."""
        own = self._learned_tensors(task, Item.MODEL_TENSORS, record, with_parts=False)
        return list(_pop_values(own, record)["bottleneck.concepts"])

    def save_model(self, task: int, record: ModelRecord, checkpoint: Checkpoint) -> ModelRecord:
        """Save a model, of which only what the task before lacks takes new room."""
        tensors, values = flatten(checkpoint)
        return self._save_model(task, record, self._share(tensors, task - 1), values)

    def carry_model(self, task: int, record: ModelRecord, previous: ModelRecord, classes: list[str]) -> ModelRecord:
        """Give a task the `previous` task's model, with other names for its `classes`. No part is read or written."""
        own = self._learned_tensors(task - 1, Item.MODEL_TENSORS, previous, with_parts=False)
        values = _pop_values(own, previous) | {"head.classes": classes}
        return self._save_model(task, record, own if _INDEX in own else self._share(own, task - 1), values)

    def _save_model(self, task: int, record: ModelRecord, own: Tensors, values: dict[str, Any]) -> ModelRecord:
        replaces = self.path(Item.MODEL_RECORD, task).exists()
        record = record.model_copy(update={"weights": digest_bytes(safetensors.numpy.save(own)), "values": None})
        text = np.frombuffer(json.dumps(values, allow_nan=False).encode(), np.uint8)
        record = self._save_learned(task, Item.MODEL_TENSORS, record, own | {_VALUES: text})
        if replaces:
            self.remove_unused_parts()
        return record

    def network(self, task: int) -> NetworkRecord | None:
        return self._learned_record(task, Item.NETWORK_RECORD, NetworkRecord)

    def network_state(self, task: int, record: NetworkRecord) -> NetworkState:
        return NetworkState.from_flat(self._learned_tensors(task, Item.NETWORK_TENSORS, record))

    def save_network(self, task: int, record: NetworkRecord, state: NetworkState, held_out: NetworkImages) -> None:
        """Save a network with its held-out images, resized, since it cannot be measured on embeddings."""
        write_tensors(self.path(Item.HELD_OUT_PICTURES, task), vars(held_out))
        self._save_learned(task, Item.NETWORK_TENSORS, record.model_copy(update={"weights": ""}), state.flat())

    def save_learned_record(self, task: int, record: LearnedRecord) -> None:
        item = Item.MODEL_RECORD if isinstance(record, ModelRecord) else Item.NETWORK_RECORD
        self.changes[task] += 1
        write_json(self.path(item, task), record.model_dump(), indent=None)

    def remove_learned(self, task: int) -> None:
        """Delete all that a task has learned."""
        self.changes[task] += 1
        for tensors, (record, _) in _RECORDS.items():
            self.path(record, task).unlink(missing_ok=True)
            self._remove_replaced(task, tensors, None)

    def stored_size(self, task: int) -> int:
        """Count the bytes that the task hands to the next, those that it shares with other tasks included."""
        own = sum(path.stat().st_size for item in _RECORDS for path in self.layout.find(item, task))
        return own + sum(entry.size for entry in self._index(task).values())

    def _learned_record(self, task: int, item: Item, record_type: type[_Learned]) -> _Learned | None:
        path = self.path(item, task)
        return read_record(record_type, path) if path.exists() else None

    def _learned_tensors(self, task: int, item: Item, record: LearnedRecord, with_parts: bool = True) -> Tensors:
        """Read the tensors that `record` names. Readers hold no lock, so a writer may have replaced them since."""
        try:
            tensors = read_tensors(self.path(item, task, record.file), record.file)
            shared = self._parts.read(_parse_index(tensors.pop(_INDEX, None))) if with_parts else {}
        except DamagedFileError as error:
            current = self._learned_record(task, *_RECORDS[item])
            if current is None or current.weights != record.weights:
                raise CcbmError(f"Another command changed task {task} meanwhile. Run this one again.") from error
            if current.file == record.file:
                raise
            return self._learned_tensors(task, item, current, with_parts)
        return tensors | shared

    def _index(self, task: int) -> Index:
        """Return the index of a task's concept model. It is empty without one, and in format 1."""
        record = self.model(task)
        return _peek_index(self.path(Item.MODEL_TENSORS, task, record.file)) if record else {}

    def _share(self, tensors: Tensors, like_task: int) -> Tensors:
        """Put a model's tensors into parts, those of `like_task` where it can, and return what its own file holds."""
        own = {name: tensor for name, tensor in tensors.items() if name.startswith(_EXEMPLARS) or name == _VALUES}
        try:
            earlier = self._index(like_task)
        except CcbmError:  # Sharing only saves room, so another task's damage must not cost this one.
            earlier = {}
        index = self._parts.write({name: tensors[name] for name in tensors.keys() - own.keys()}, earlier)
        return own | {_INDEX: np.frombuffer(_INDEX_TYPE.dump_json(index), np.uint8)}

    def _save_learned(self, task: int, item: Item, record: _Learned, tensors: Tensors) -> _Learned:
        """Write the tensors under their digest and then the record, so that the old model stays whole until then.

        A record without `weights` gets that digest for them too.
        """
        data = safetensors.numpy.save(tensors)
        file = digest_bytes(data)
        record = record.model_copy(update={"file": file, "weights": record.weights or file})
        write_bytes(self.path(item, task, record.file), data)
        self.save_learned_record(task, record)
        self._remove_replaced(task, item, record)
        return record

    def _remove_replaced(self, task: int, item: Item, record: LearnedRecord | None) -> None:
        for path in self.layout.find(item, task):
            if record is None or path != self.path(item, task, record.file):
                path.unlink()

    def remove_unused_parts(self) -> None:
        """Delete the parts that no model needs, stale and rolled-back ones included. Hold the lock for this.

        While a model's file is missing or damaged, nothing is deleted, since its backup may need any part. Nor is
        anything while a revision has copies of models.
        """
        if self.path(Item.REVISED_TASKS).exists():
            return
        files = []
        for layout in self.layout.with_rollbacks():
            for task in layout.task_folders():
                found = layout.find(Item.MODEL_TENSORS, task)
                files += found
                if not found and layout.path(Item.MODEL_RECORD, task).exists():
                    return
        try:
            unused = self._parts.other_than(parts_of(entry for file in files for entry in _peek_index(file).values()))
        except DamagedFileError:
            return
        if unused and all(file.name == Item.MODEL_TENSORS.pattern.format(digest_file(file)) for file in files):
            for path in unused:
                path.unlink()

    def rewrite_learned(self, item: Item, task: int, revise: Callable[[Tensors], Tensors | None]) -> bool:
        """Pass a task's `item` through `revise`, and say whether that changed it. None keeps the tensors as they are.

        It stays the same model to the tasks that were built on it. Whatever a kill left in its folder goes.
        """
        record = self._learned_record(task, *_RECORDS[item])
        self._remove_replaced(task, item, record)
        tensors = revise(self._learned_tensors(task, item, record)) if record else None
        if record and tensors:
            own = self._share(tensors, task) if item is Item.MODEL_TENSORS else tensors
            self._save_learned(task, item, record, own)
        for draft in list(self.layout.task_folder(task).glob(f"{DRAFTS}*")):
            draft.unlink()
        return bool(tensors)


def _pop_values(tensors: Tensors, record: ModelRecord) -> dict[str, Any]:
    """Take a model's names and numbers out of its tensors, or else from its record."""
    return dict(json.loads(tensors.pop(_VALUES).tobytes()) if record.values is None else record.values)


def _parse_index(text: NDArray[np.uint8] | None) -> Index:
    return {} if text is None else _INDEX_TYPE.validate_json(text.tobytes())


def _peek_index(path: Path) -> Index:
    try:
        return _parse_index(peek_tensor(path, _INDEX))
    except ValidationError as error:
        raise DamagedFileError(path) from error
