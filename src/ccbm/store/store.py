"""A project folder: its paths, its lock, and the only code that saves what the stages return."""

import copy
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint, flatten, restore
from ccbm.cbm.edits import Edit
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.conceptbank.bank import Bank
from ccbm.controller.state import NetworkImages, NetworkState
from ccbm.core.arrays import Floats
from ccbm.core.files import DIGEST_LENGTH, DRAFTS, FolderLock, digest, digest_bytes, read_json, write_bytes, write_json
from ccbm.data.examples import Example, usable
from ccbm.errors import CcbmError
from ccbm.settings import Settings, read_settings, write_settings
from ccbm.store.records import EditLog, LearnedRecord, ModelRecord, NetworkRecord, TaskRecord, read_record

SETTINGS_FILE = "ccbm.toml"
UNDONE_FOLDER = "undone"
MODEL_FILE, REPORT_FILE = "model.onnx", "report.html"  # What `cc run` leaves.
_Learned = TypeVar("_Learned", bound=LearnedRecord)


@dataclass(frozen=True)
class TaskExamples:
    training: list[Example]
    test: list[Example]

    @property
    def all(self) -> list[Example]:
        return self.training + self.test


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        if not (self.root / SETTINGS_FILE).is_file():
            raise CcbmError(f"{self.root} is not a ccbm project. Run: cc init, or name one with --project DIR")
        self.settings = read_settings(self.root / SETTINGS_FILE)
        self.cache = self.root / (self.settings.shared or "") / "cache"
        self.replies = self.cache.with_name("replies")
        self._tasks, self._lock = self.root / "tasks", FolderLock(self.root)

    @classmethod
    def create(cls, root: Path, settings: Settings) -> "Store":
        if (root / SETTINGS_FILE).exists():
            raise CcbmError(f"{root.resolve()} is a ccbm project already. Go on with: cc tasks add DATA")
        if root.exists() and not root.is_dir():
            raise CcbmError(f"{root} is a file. Name a folder for the project.")
        for name in ("tasks", "cache", "replies", UNDONE_FOLDER):
            if (root / name).exists():
                raise CcbmError(
                    f"{root.resolve()} already has {name!r}, a name that a project needs. Choose another folder."
                )
        write_settings(root / SETTINGS_FILE, settings)
        return cls(root)

    def writing(self) -> AbstractContextManager[None]:
        """Hold the project against other writers."""
        return self._lock.held()

    def revisions(self) -> dict[str, str]:
        """The revision that each pretrained model had when this project first used it."""
        path = self.root / "revisions.json"
        return dict(read_json(path)) if path.exists() else {}

    def pin(self, name: str, revision: str) -> None:
        if name not in (revisions := self.revisions()):
            write_json(self.root / "revisions.json", revisions | {name: revision})

    def edits(self) -> list[Edit]:
        path = self.root / "edits.json"
        return read_record(EditLog, path).edits if path.exists() else []

    def save_edits(self, edits: list[Edit]) -> None:
        write_json(self.root / "edits.json", EditLog(edits=edits).model_dump())

    def _folder(self, task: int) -> Path:
        return self._tasks / str(task)

    def tasks(self) -> list[int]:
        count = 0
        while (self._folder(count + 1) / "task.json").exists():
            count += 1
        if self.is_learned(count + 1):
            raise CcbmError(f"{self._folder(count + 1) / 'task.json'} is missing. Restore it from a backup.")
        return list(range(1, count + 1))

    def some_tasks(self) -> list[int]:
        """`tasks`, for a step that has nothing to do without one."""
        if not (tasks := self.tasks()):
            raise CcbmError("The project has no tasks yet. Run: cc tasks add DATA")
        return tasks

    def catalogue(self, last: int | None = None) -> Catalogue:
        """The classes after a task, by default after all."""
        catalogue = Catalogue()
        for task in self.tasks()[:last]:
            record = self._record(task)
            catalogue.add(task, record.classes)
            if record.change:
                catalogue.apply(task, record.change)
        return catalogue

    def first_labels(self) -> list[int]:
        """The id of each task's first class."""
        return [0, *accumulate(len(self.task(task).classes) for task in self.tasks()[:-1])]

    def task(self, task: int) -> TaskRecord:
        tasks = self.tasks()
        if task not in tasks:
            there = f"The project has {len(tasks)}, counted from 1." if tasks else "The project has none."
            raise CcbmError(f"There is no task {task}. {there} To add one, run: cc tasks add DATA")
        return self._record(task)

    def _record(self, task: int) -> TaskRecord:
        return read_record(TaskRecord, self._folder(task) / "task.json")

    def save_record(self, task: int, record: TaskRecord) -> None:
        write_json(self._folder(task) / "task.json", record.model_dump())

    def add_tasks(self, tasks: list[tuple[TaskRecord, TaskExamples]]) -> list[int]:
        """Append tasks, all or none: the first is written last, and the others do not count without it."""
        first = len(self.tasks()) + 1
        for folder in self.root.glob("tasks/*"):
            if folder.name.isdigit() and int(folder.name) >= first:
                if (folder / "concepts.json").exists():
                    raise CcbmError(f"{self._folder(first) / 'task.json'} is missing. Restore it from a backup.")
                (folder / "task.json").unlink(missing_ok=True)  # Left by an interrupted call.
        numbers = list(range(first, first + len(tasks)))
        for task, (record, examples) in reversed(list(zip(numbers, tasks, strict=True))):
            self._save_examples(task, examples)
            self.save_record(task, _counted(record, examples))
        return numbers

    def revise_task(self, task: int, before: TaskExamples, examples: TaskExamples) -> None:
        """The record comes first. After a kill the examples then still differ, and the next look mends both."""
        record = self._record(task)
        if (counted := _counted(record, examples)) != record:
            self.save_record(task, counted)
        if examples != before:
            self._save_examples(task, examples)
        else:
            self._save_stamps(task, examples)

    def _save_examples(self, task: int, examples: TaskExamples) -> None:
        rows = {"training": [self._row(e) for e in examples.training], "test": [self._row(e) for e in examples.test]}
        write_json(self._folder(task) / "examples.json", rows, indent=None)
        self._save_stamps(task, examples)

    def stamps(self, task: int) -> set[str]:
        path = self.cache / "stamps" / f"{task}.txt"
        return set(path.read_text("ascii", "replace").split()) if path.exists() else set()

    def _save_stamps(self, task: int, examples: TaskExamples) -> None:
        stamps = {example.stamp for example in examples.all if example.stamp}
        if not stamps <= self.stamps(task):
            write_bytes(self.cache / "stamps" / f"{task}.txt", "\n".join(sorted(stamps)).encode())

    def remove_task(self, task: int) -> None:
        (self._folder(task) / "concepts.json").unlink(missing_ok=True)
        (self._folder(task) / "task.json").unlink()
        shutil.rmtree(self._folder(task))

    def undo_task(self, task: int, rollback: Path) -> None:
        """Move the last task into a rollback's folder."""
        rollback.mkdir(parents=True, exist_ok=True)
        self._folder(task).rename(rollback / str(task))

    def rollbacks(self) -> list[Path]:
        folders = (path for path in self.root.glob(f"{UNDONE_FOLDER}/*") if path.name.isdecimal())
        return sorted(folders, key=lambda path: int(path.name))

    def examples(self, task: int) -> TaskExamples:
        if self._record(task).purged:
            return TaskExamples([], [])
        path = self._folder(task) / "examples.json"
        rows, place = read_json(path), cache(self.root.joinpath)
        try:
            parts = [
                [Example(label, key, place(file), row, problem) for label, key, file, row, problem in rows[part]]
                for part in ("training", "test")
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise CcbmError(f"{path} is damaged. Restore it from a backup.") from error
        return TaskExamples(*parts)

    def _row(self, example: Example) -> list[object]:
        # Photos inside the project are named relative to it, so that they move with it.
        path = str(example.path).removeprefix(f"{self.root}/")
        return [example.label, example.key, path, example.row, example.problem]

    def bank(self, task: int) -> Bank | None:
        """A task without new classes needs none, and has an empty one."""
        path = self._folder(task) / "concepts.json"
        if (self._folder(task) / "task.json").exists() and not self._record(task).classes:
            return Bank(source="edit", origin="", concepts=[])
        return read_record(Bank, path) if path.exists() else None

    def save_bank(self, task: int, bank: Bank, centroids: Floats) -> None:
        write_bytes(self._folder(task) / "centroids.safetensors", safetensors.numpy.save({"centroids": centroids}))
        write_json(self._folder(task) / "concepts.json", bank.model_dump())

    def centroids(self, task: int) -> Floats:
        return _tensors(self._folder(task) / "centroids.safetensors")["centroids"]

    def model(self, task: int) -> ModelRecord | None:
        path = self._folder(task) / "model.json"
        return read_record(ModelRecord, path) if path.exists() else None

    def checkpoint(self, task: int, record: ModelRecord) -> Checkpoint:
        return restore(self._learned_tensors(task, "model", record), record.values)

    def _learned_tensors(self, task: int, kind: str, record: LearnedRecord) -> dict[str, NDArray[Any]]:
        return _tensors(self._folder(task) / f"{kind}-{record.file_digest}.safetensors", record.file_digest)

    def stored_size(self, task: int) -> int:
        """The bytes that the task hands to the next."""
        return sum(
            path.stat().st_size for kind in ("model", "network") for path in self._folder(task).glob(f"{kind}-*")
        )

    def save_model(self, task: int, record: ModelRecord, checkpoint: Checkpoint) -> ModelRecord:
        tensors, values = flatten(checkpoint)
        return self._save_learned(task, "model", record.model_copy(update={"values": values}), tensors)

    def _save_learned(
        self, task: int, kind: str, record: _Learned, tensors: dict[str, NDArray[Any]], field: str = "weights"
    ) -> _Learned:
        """The tensors are named by their content and the record comes last, so the old model stays whole until then."""
        data = safetensors.numpy.save(tensors)
        record = record.model_copy(update={"purged_weights": None, field: digest_bytes(data)})
        write_bytes(self._folder(task) / f"{kind}-{record.file_digest}.safetensors", data)
        write_json(self._folder(task) / f"{kind}.json", record.model_dump())
        self._remove_replaced(task, kind, record)
        return record

    def _remove_replaced(self, task: int, kind: str, record: LearnedRecord | None) -> None:
        for path in list(self._folder(task).glob(f"{kind}-*.safetensors")):
            if record is None or path.name != f"{kind}-{record.file_digest}.safetensors":
                path.unlink()

    def rewrite_learned(self, revise: Callable[[dict[str, NDArray[Any]]], dict[str, NDArray[Any]] | None]) -> None:
        """Pass the tensors of every model and network through `revise`, undone ones too. None keeps them as they are.

        Each stays the same model to the tasks that were built on it. Whatever a kill left in their folders goes.
        """
        for parent in (self._tasks, *self.rollbacks()):
            store = copy.copy(self)
            store._tasks = parent
            for task in sorted(int(path.name) for path in parent.iterdir() if path.name.isdecimal()):
                for kind, record in (("model", store.model(task)), ("network", store.network(task))):
                    store._remove_replaced(task, kind, record)
                    if record and (tensors := revise(store._learned_tensors(task, kind, record))):
                        store._save_learned(task, kind, record, tensors, "purged_weights")
                for draft in list(store._folder(task).glob(f"{DRAFTS}*")):
                    draft.unlink()

    def network(self, task: int) -> NetworkRecord | None:
        path = self._folder(task) / "network.json"
        return read_record(NetworkRecord, path) if path.exists() else None

    def is_learned(self, task: int) -> bool:
        """By a concept model or by a whole network."""
        return any((self._folder(task) / name).exists() for name in ("model.json", "network.json"))

    def network_state(self, task: int, record: NetworkRecord) -> NetworkState:
        return NetworkState.from_flat(self._learned_tensors(task, "network", record))

    def save_network(self, task: int, record: NetworkRecord, state: NetworkState, held_out: NetworkImages) -> None:
        """A whole network cannot be measured on embeddings, so its held-out images are kept, resized."""
        write_bytes(self._folder(task) / "held-out-images.safetensors", safetensors.numpy.save(vars(held_out)))
        self._save_learned(task, "network", record, state.flat())

    def held_out_images(self, task: int) -> NetworkImages:
        return NetworkImages(**_tensors(self._folder(task) / "held-out-images.safetensors"))

    def save_held_out(self, task: int, images: EmbeddedImages, keys: list[str]) -> None:
        """Keep the embeddings that the task is measured on, for when its photos and cache are gone."""
        tensors = {
            "features": images.features,
            "labels": images.labels,
            "keys": np.frombuffer("".join(keys).encode(), np.uint8),
        }
        if images.embeddings is not None:
            tensors["embeddings"] = images.embeddings
        write_bytes(self._folder(task) / "held-out.safetensors", safetensors.numpy.save(tensors))

    def remove_examples(self, task: int) -> None:
        """All that the task's own folder holds of single images."""
        for name in ("examples.json", "held-out.safetensors"):
            (self._folder(task) / name).unlink(missing_ok=True)
        if (path := self._folder(task) / "held-out-images.safetensors").exists():
            write_bytes(path, safetensors.numpy.save({name: array[:0] for name, array in _tensors(path).items()}))

    def held_out(self, task: int) -> tuple[EmbeddedImages, list[str]]:
        if (record := self._record(task)).purged or record.change:
            return EmbeddedImages(np.empty((0, 0), np.float32), np.empty(0, np.int64)), []
        tensors = _tensors(self._folder(task) / "held-out.safetensors")
        images = EmbeddedImages(tensors["features"], tensors["labels"], tensors.get("embeddings"))
        return images, [key.decode() for key in tensors["keys"].view(f"S{DIGEST_LENGTH}").tolist()]


def _counted(record: TaskRecord, examples: TaskExamples) -> TaskRecord:
    content = [sorted((e.label, e.key) for e in usable(part)) for part in (examples.training, examples.test)]
    data = digest(record.change.model_dump() if record.change else content)
    return record.model_copy(update={"images": len(content[0]), "test_images": len(content[1]), "data": data})


def _tensors(path: Path, expected: str | None = None) -> dict[str, NDArray[Any]]:
    try:
        data = path.read_bytes()
        if expected in (None, digest_bytes(data)):
            return safetensors.numpy.load(data)
    except (FileNotFoundError, SafetensorError):
        pass
    raise CcbmError(f"{path} is missing or damaged. Restore it from a backup.")
