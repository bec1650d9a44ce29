"""A project folder: its paths, its lock, and the only code that saves what the stages return."""

import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ccbm.arrays import Floats
from ccbm.cbm.checkpoint import Checkpoint, flatten, restore
from ccbm.cbm.edits import Edit
from ccbm.cbm.lesson import Embedded
from ccbm.conceptbank.bank import Bank
from ccbm.controller.state import Images, NetworkState
from ccbm.data.examples import Example
from ccbm.errors import CcbmError
from ccbm.files import FolderLock, digest, digest_bytes, read_json, write_bytes, write_json
from ccbm.records import EditLog, Learned, ModelRecord, NetworkRecord, TaskRecord, read_model
from ccbm.settings import Settings, read_settings, write_settings

SETTINGS_FILE = "ccbm.toml"
_Learned = TypeVar("_Learned", bound=Learned)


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
        self._lock = FolderLock(self.root)

    @classmethod
    def create(cls, root: Path, settings: Settings) -> "Store":
        if (root / SETTINGS_FILE).exists():
            raise CcbmError(f"{root.resolve()} is a ccbm project already. Go on with: cc tasks add DATA")
        if root.exists() and not root.is_dir():
            raise CcbmError(f"{root} is a file. Name a folder for the project.")
        for name in ("tasks", "cache", "replies"):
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
        return read_model(EditLog, path).edits if path.exists() else []

    def save_edits(self, edits: list[Edit]) -> None:
        write_json(self.root / "edits.json", EditLog(edits=edits).model_dump())

    def _folder(self, task: int) -> Path:
        return self.root / "tasks" / str(task)

    def tasks(self) -> list[int]:
        count = 0
        while (self._folder(count + 1) / "task.json").exists():
            count += 1
        return list(range(1, count + 1))

    def some_tasks(self) -> list[int]:
        """`tasks`, for a step that has nothing to do without one."""
        if not (tasks := self.tasks()):
            raise CcbmError("The project has no tasks yet. Run: cc tasks add DATA")
        return tasks

    def first_labels(self) -> list[int]:
        """The id of each task's first class."""
        return [0, *accumulate(len(self.task(task).classes) for task in self.tasks()[:-1])]

    def task(self, task: int) -> TaskRecord:
        tasks = self.tasks()
        if task not in tasks:
            there = f"The project has {len(tasks)}, counted from 1." if tasks else "The project has none."
            raise CcbmError(f"There is no task {task}. {there} To add one, run: cc tasks add DATA")
        return read_model(TaskRecord, self._folder(task) / "task.json")

    def add_tasks(self, tasks: list[tuple[list[str], TaskExamples]]) -> list[int]:
        """Append tasks, all or none: the first is written last, and the others do not count without it."""
        first = len(self.tasks()) + 1
        for folder in self.root.glob("tasks/*"):
            if folder.name.isdigit() and int(folder.name) >= first:
                if (folder / "concepts.json").exists():
                    raise CcbmError(f"{self._folder(first) / 'task.json'} is missing. Restore it from a backup.")
                (folder / "task.json").unlink(missing_ok=True)  # Left by an interrupted call.
        numbers = list(range(first, first + len(tasks)))
        for task, (classes, examples) in reversed(list(zip(numbers, tasks, strict=True))):
            self.save_task(task, classes, examples)
        return numbers

    def save_task(self, task: int, classes: list[str], examples: TaskExamples) -> None:
        rows = {"training": [self._row(e) for e in examples.training], "test": [self._row(e) for e in examples.test]}
        write_json(self._folder(task) / "examples.json", rows, indent=None)
        content = [
            sorted((e.label, e.key) for e in part if not e.problem) for part in (examples.training, examples.test)
        ]
        record = TaskRecord(classes=classes, images=len(content[0]), test_images=len(content[1]), data=digest(content))
        write_json(self._folder(task) / "task.json", record.model_dump())

    def remove_task(self, task: int) -> None:
        (self._folder(task) / "concepts.json").unlink(missing_ok=True)
        (self._folder(task) / "task.json").unlink()
        shutil.rmtree(self._folder(task))

    def examples(self, task: int) -> TaskExamples:
        rows = read_json(self._folder(task) / "examples.json")
        parts = (
            [Example(label, key, self.root / path, row, problem) for label, key, path, row, problem in rows[part]]
            for part in ("training", "test")
        )
        return TaskExamples(*parts)

    def _row(self, example: Example) -> list[object]:
        # Photos inside the project are named relative to it, so that they move with it.
        path = str(example.path).removeprefix(f"{self.root}/")
        return [example.label, example.key, path, example.row, example.problem]

    def bank(self, task: int) -> Bank | None:
        path = self._folder(task) / "concepts.json"
        return read_model(Bank, path) if path.exists() else None

    def save_bank(self, task: int, bank: Bank, centroids: Floats) -> None:
        write_bytes(self._folder(task) / "centroids.safetensors", safetensors.numpy.save({"centroids": centroids}))
        write_json(self._folder(task) / "concepts.json", bank.model_dump())

    def centroids(self, task: int) -> Floats:
        return _tensors(self._folder(task) / "centroids.safetensors")["centroids"]

    def model(self, task: int) -> ModelRecord | None:
        path = self._folder(task) / "model.json"
        return read_model(ModelRecord, path) if path.exists() else None

    def checkpoint(self, task: int, record: ModelRecord) -> Checkpoint:
        return restore(
            _tensors(self._folder(task) / f"model-{record.weights}.safetensors", record.weights), record.values
        )

    def stored_size(self, task: int) -> int:
        """The bytes that the task hands to the next."""
        return sum(
            path.stat().st_size for kind in ("model", "network") for path in self._folder(task).glob(f"{kind}-*")
        )

    def save_model(self, task: int, record: ModelRecord, checkpoint: Checkpoint) -> ModelRecord:
        tensors, values = flatten(checkpoint)
        return self._save_learned(task, "model", record.model_copy(update={"values": values}), tensors)

    def _save_learned(self, task: int, kind: str, record: _Learned, tensors: dict[str, NDArray[Any]]) -> _Learned:
        """The tensors are named by their content and the record comes last, so the old model stays whole until then."""
        data = safetensors.numpy.save(tensors)
        record = record.model_copy(update={"weights": digest_bytes(data)})
        path = self._folder(task) / f"{kind}-{record.weights}.safetensors"
        write_bytes(path, data)
        write_json(self._folder(task) / f"{kind}.json", record.model_dump())
        for old in set(self._folder(task).glob(f"{kind}-*.safetensors")) - {path}:
            old.unlink()
        return record

    def network(self, task: int) -> NetworkRecord | None:
        path = self._folder(task) / "network.json"
        return read_model(NetworkRecord, path) if path.exists() else None

    def is_learned(self, task: int) -> bool:
        """By a concept model or by a whole network."""
        return any((self._folder(task) / name).exists() for name in ("model.json", "network.json"))

    def network_state(self, task: int, record: NetworkRecord) -> NetworkState:
        path = self._folder(task) / f"network-{record.weights}.safetensors"
        return NetworkState.from_flat(_tensors(path, record.weights))

    def save_network(self, task: int, record: NetworkRecord, state: NetworkState, held_out: Images) -> None:
        """A whole network cannot be measured on embeddings, so its held-out images are kept, resized."""
        write_bytes(self._folder(task) / "held-out-images.safetensors", safetensors.numpy.save(vars(held_out)))
        self._save_learned(task, "network", record, state.flat())

    def held_out_images(self, task: int) -> Images:
        return Images(**_tensors(self._folder(task) / "held-out-images.safetensors"))

    def save_held_out(self, task: int, images: Embedded, keys: list[str]) -> None:
        """Keep the embeddings that the task is measured on, for when its photos and cache are gone."""
        tensors = {
            "features": images.features,
            "labels": images.labels,
            "keys": np.frombuffer("".join(keys).encode(), np.uint8),
        }
        if images.embeddings is not None:
            tensors["embeddings"] = images.embeddings
        write_bytes(self._folder(task) / "held-out.safetensors", safetensors.numpy.save(tensors))

    def held_out(self, task: int) -> tuple[Embedded, list[str]]:
        tensors = _tensors(self._folder(task) / "held-out.safetensors")
        images = Embedded(tensors["features"], tensors["labels"], tensors.get("embeddings"))
        keys = [key.tobytes().decode() for key in np.split(tensors["keys"], len(images))] if len(images) else []
        return images, keys


def _tensors(path: Path, expected: str | None = None) -> dict[str, NDArray[Any]]:
    try:
        data = path.read_bytes()
        if expected in (None, digest_bytes(data)):
            return safetensors.numpy.load(data)
    except (FileNotFoundError, SafetensorError):
        pass
    raise CcbmError(f"{path} is missing or damaged. Restore it from a backup.")
