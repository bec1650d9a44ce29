"""Read and write a project's records. No other code saves what the workflow's steps return."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.edits import Edit
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.conceptbank.answers.records import Answer, AnswerLog
from ccbm.conceptbank.bank import Bank
from ccbm.controller.state import NetworkImages
from ccbm.core.arrays import Floats
from ccbm.core.files import DIGEST_LENGTH, FolderLock, digest, read_json, write_bytes, write_json
from ccbm.data.examples import Example
from ccbm.errors import CcbmError
from ccbm.settings import Settings, read_settings, write_settings
from ccbm.store.layout import TASKS_FOLDER, Item, Layout, is_project, reserved_names
from ccbm.store.learned import LearnedStore
from ccbm.store.records import (
    AnswerSummary,
    EditLog,
    TaskExamples,
    TaskRecord,
    read_record,
)
from ccbm.store.tensors import read_tensors, write_tensors


class Store(LearnedStore):
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        if not is_project(self.root):
            raise CcbmError(f"{self.root} is not a ccbm project. Run: cc init, or name one with --project DIR")
        self.settings = read_settings(self.root / Item.SETTINGS.pattern)
        super().__init__(Layout(self.root, self.root / (self.settings.shared or ""), self.root / TASKS_FOLDER))
        self._lock = FolderLock(self.path(Item.LOCK))

    @classmethod
    def create(cls, root: Path, settings: Settings) -> "Store":
        if is_project(root):
            raise CcbmError(f"{root.resolve()} is a ccbm project already. Go on with: cc tasks add DATA")
        if root.exists() and not root.is_dir():
            raise CcbmError(f"{root} is a file. Name a folder for the project.")
        for name in reserved_names():
            if (root / name).exists():
                raise CcbmError(
                    f"{root.resolve()} already has {name!r}, a name that a project needs. Choose another folder."
                )
        write_settings(root / Item.SETTINGS.pattern, settings)
        return cls(root)

    def writing(self) -> AbstractContextManager[None]:
        """Hold the project against other writers."""
        return self._lock.held()

    def revisions(self) -> dict[str, str]:
        """Return the revision that each pretrained model had when this project first used it."""
        path = self.path(Item.REVISIONS)
        return dict(read_json(path)) if path.exists() else {}

    def pin(self, name: str, revision: str) -> None:
        if name not in (revisions := self.revisions()):
            write_json(self.path(Item.REVISIONS), revisions | {name: revision})

    def edits(self) -> list[Edit]:
        path = self.path(Item.EDITS)
        return read_record(EditLog, path).edits if path.exists() else []

    def save_edits(self, edits: list[Edit]) -> None:
        write_json(self.path(Item.EDITS), EditLog(edits=edits).model_dump())

    def tasks(self) -> list[int]:
        count = 0
        while self.path(Item.TASK_RECORD, count + 1).exists():
            count += 1
        if self.is_learned(count + 1):
            raise self._missing_record(count + 1)
        return list(range(1, count + 1))

    def _missing_record(self, task: int) -> CcbmError:
        return CcbmError(f"{self.path(Item.TASK_RECORD, task)} is missing. Restore it from a backup.")

    def require_tasks(self) -> list[int]:
        """Return the tasks, or raise if there is none."""
        if not (tasks := self.tasks()):
            raise CcbmError("The project has no tasks yet. Run: cc tasks add DATA")
        return tasks

    def latest_task(self, item: Item = Item.MODEL_RECORD) -> int:
        """Return the last task that has a concept model, or another `item`; 0 if none has."""
        return max((task for task in self.tasks() if self.path(item, task).exists()), default=0)

    def catalogue(self, last: int | None = None) -> Catalogue:
        """Return the classes after task `last`, by default after all."""
        catalogue = Catalogue()
        for task in self.tasks()[:last]:
            record = self._task_record(task)
            catalogue.add(task, record.classes)
            if record.change:
                catalogue.apply(task, record.change)
        return catalogue

    def class_ids(self, task: int) -> range:
        """Return the ids of the classes that came with a task."""
        ends = [0, *accumulate(len(self._task_record(number).classes) for number in range(1, task + 1))]
        return range(*ends[-2:])

    def task(self, task: int) -> TaskRecord:
        tasks = self.tasks()
        if task not in tasks:
            present = f"The project has {len(tasks)}, counted from 1." if tasks else "The project has none."
            raise CcbmError(f"There is no task {task}. {present} To add one, run: cc tasks add DATA")
        return self._task_record(task)

    def _task_record(self, task: int) -> TaskRecord:
        return read_record(TaskRecord, self.path(Item.TASK_RECORD, task))

    def save_task(self, task: int, record: TaskRecord) -> None:
        write_json(self.path(Item.TASK_RECORD, task), record.model_dump())

    def add_tasks(self, tasks: list[tuple[TaskRecord, TaskExamples]]) -> list[int]:
        """Append tasks, all or none: the first is written last, and the others do not count without it."""
        first = len(self.tasks()) + 1
        for task in self.layout.task_folders():
            if task >= first:
                if self.path(Item.BANK, task).exists():
                    raise self._missing_record(first)
                self.path(Item.TASK_RECORD, task).unlink(missing_ok=True)  # Left by an interrupted call.
        numbers = list(range(first, first + len(tasks)))
        for task, (record, examples) in reversed(list(zip(numbers, tasks, strict=True))):
            self._save_examples(task, examples)
            self.save_task(task, record.with_counts(examples))
        return numbers

    def revise_task(self, task: int, before: TaskExamples, examples: TaskExamples) -> None:
        """Replace a task's examples.

        The record is written first. After a kill the examples then still differ, and the next scan mends both.
        """
        record = self._task_record(task)
        if (revised := record.with_counts(examples)) != record:
            self.save_task(task, revised)
        if examples != before:
            self._save_examples(task, examples)
        else:
            self._save_stamps(task, examples)

    def remove_task(self, task: int) -> None:
        self.path(Item.BANK, task).unlink(missing_ok=True)
        self.path(Item.TASK_RECORD, task).unlink()
        shutil.rmtree(self.layout.task_folder(task))

    def set_aside(self, tasks: list[int]) -> Path:
        """Move the last tasks into a new rollback's folder, the latest first, with a copy of the edits."""
        rollback = max(self.layout.rollbacks(), default=0) + 1
        folder = self.layout.rollback_folder(rollback)
        write_json(self.path(Item.UNDONE_EDITS, part=rollback), EditLog(edits=self.edits()).model_dump())
        for task in reversed(tasks):
            self.layout.task_folder(task).rename(replace(self.layout, tasks=folder).task_folder(task))
        return folder

    def examples(self, task: int) -> TaskExamples:
        if self._task_record(task).purged:
            return TaskExamples([], [])
        path = self.path(Item.EXAMPLES, task)
        rows, locate = read_json(path), cache(self.root.joinpath)
        try:
            training, test = (
                [Example(label, key, locate(file), row, problem) for label, key, file, row, problem in rows[part]]
                for part in ("training", "test")
            )
        except (KeyError, TypeError, ValueError) as error:
            raise CcbmError(f"{path} is damaged. Restore it from a backup.") from error
        return TaskExamples(training, test)

    def _save_examples(self, task: int, examples: TaskExamples) -> None:
        rows = {"training": [self._row(e) for e in examples.training], "test": [self._row(e) for e in examples.test]}
        write_json(self.path(Item.EXAMPLES, task), rows, indent=None)
        self._save_stamps(task, examples)

    def _row(self, example: Example) -> list[object]:
        # Photos inside the project are named relative to it, so that they move with it.
        path = str(example.path).removeprefix(f"{self.root}/")
        return [example.label, example.key, path, example.row, example.problem]

    def _stamps_path(self, task: int) -> Path:
        return self.path(Item.STAMPS) / f"{task}.txt"

    def stamps(self, task: int) -> set[str]:
        path = self._stamps_path(task)
        return set(path.read_text("ascii", "replace").split()) if path.exists() else set()

    def _save_stamps(self, task: int, examples: TaskExamples) -> None:
        stamps = {example.stamp for example in examples.all if example.stamp}
        if not stamps <= self.stamps(task):
            write_bytes(self._stamps_path(task), "\n".join(sorted(stamps)).encode())

    def bank(self, task: int) -> Bank | None:
        """Return a task's concepts, if they are built. A task without new classes needs none, and has an empty bank."""
        path = self.path(Item.BANK, task)
        if self.path(Item.TASK_RECORD, task).exists() and not self._task_record(task).classes:
            return Bank(source="edit", origin="", concepts=[])
        return read_record(Bank, path) if path.exists() else None

    def save_bank(self, task: int, bank: Bank, centroids: Floats) -> None:
        write_tensors(self.path(Item.CENTROIDS, task), {"centroids": centroids})
        write_json(self.path(Item.BANK, task), bank.model_dump())

    def centroids(self, task: int) -> Floats:
        return read_tensors(self.path(Item.CENTROIDS, task))["centroids"]

    def answers(self, task: int) -> list[Answer]:
        """Return the answers that came with a task, in order."""
        return read_record(AnswerLog, self.path(Item.ANSWERS, task)).answers if self._task_record(task).answers else []

    def add_answers(self, task: int, answers: list[Answer]) -> None:
        """Give a task more answers. If it is the one after the last, it becomes a task of answers alone.

        The record comes last, and without it the answers do not count.
        """
        is_new = task not in self.tasks()
        log = AnswerLog(answers=answers if is_new else self.answers(task) + answers).model_dump(exclude_defaults=True)
        summary = AnswerSummary(count=len(log["answers"]), digest=digest(log))
        write_json(self.path(Item.ANSWERS, task), log, indent=None)
        if is_new:
            self.add_tasks([(TaskRecord(classes=[], answers=summary), TaskExamples([], []))])
        else:
            self.save_task(task, self._task_record(task).model_copy(update={"answers": summary}))

    def keep_answers(self, keep: Callable[[Answer], bool]) -> int:
        """Delete all other answers, undone tasks' too, and count them."""
        deleted = 0
        for layout in self.layout.with_rollbacks():
            for path in (path for task in layout.task_folders() for path in layout.find(Item.ANSWERS, task)):
                answers = read_record(AnswerLog, path).answers
                if len(kept := list(filter(keep, answers))) < len(answers):
                    write_json(path, AnswerLog(answers=kept).model_dump(exclude_defaults=True), indent=None)
                    deleted += len(answers) - len(kept)
        return deleted

    def held_out_images(self, task: int) -> NetworkImages:
        return NetworkImages(**read_tensors(self.path(Item.HELD_OUT_PICTURES, task)))

    def held_out(self, task: int) -> tuple[EmbeddedImages, list[str]]:
        """Return the embeddings that a task is measured on, and their images' digests."""
        if (record := self._task_record(task)).purged or not record.has_images:
            return EmbeddedImages(np.empty((0, 0), np.float32), np.empty(0, np.int64)), []
        tensors = read_tensors(self.path(Item.HELD_OUT_EMBEDDINGS, task))
        images = EmbeddedImages(tensors["features"], tensors["labels"], tensors.get("embeddings"))
        return images, [key.decode() for key in tensors["keys"].view(f"S{DIGEST_LENGTH}").tolist()]

    def save_held_out(self, task: int, images: EmbeddedImages, keys: list[str]) -> None:
        """Keep the embeddings that the task is measured on, for when its photos and cache are gone."""
        tensors = {name: array for name, array in vars(images).items() if array is not None}
        tensors["keys"] = np.frombuffer("".join(keys).encode(), np.uint8)
        write_tensors(self.path(Item.HELD_OUT_EMBEDDINGS, task), tensors)
