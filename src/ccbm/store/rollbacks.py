"""Set the last tasks aside, and bring them back. Only folders move, so each task stays just as it was."""

import shutil
from dataclasses import dataclass
from itertools import count, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from ccbm.core.files import digest, write_json
from ccbm.store.layout import Item
from ccbm.store.records import RollbackRecord, read_record
from ccbm.store.store import Store
from ccbm.store.undone_models import ModelId, list_models, listed_models


def extend_history(history: str, store: Store, task: int) -> str:
    """Return the digest of a `history` followed by a task. A purge does not change it."""
    record = store.record(task)
    model = store.model(task)
    network = store.network(task)
    answers = record.answers and record.answers.digest
    edits = model and [str(edit) for edit in model.all_edits or record.edits]
    return digest([history, record.data, answers, model and model.weights, edits, network and network.weights])


def histories(store: Store) -> list[str]:
    """List the digests of the project's history after 0, 1, 2 and more tasks."""
    digests = [""]
    for task in store.tasks():
        digests.append(extend_history(digests[-1], store, task))
    return digests


@dataclass(frozen=True)
class UndoneTasks:
    """The tasks that one rollback set aside. `aside` reads them, and `store` the project."""

    store: Store
    number: int

    @property
    def aside(self) -> Store:
        return self.store.of_rollback(self.number)

    @property
    def folder(self) -> Path:
        return self.store.layout.rollback_folder(self.number)

    @property
    def tasks(self) -> list[int]:
        return self.aside.recorded_tasks()

    def record(self) -> RollbackRecord | None:
        path = self.store.path(Item.ROLLBACK_RECORD, part=self.number)
        return read_record(RollbackRecord, path) if path.exists() else None

    def save_record(self, record: RollbackRecord) -> None:
        write_json(self.store.path(Item.ROLLBACK_RECORD, part=self.number), record.model_dump())

    def models(self) -> list[ModelId]:
        return _model_ids(self.aside, self.tasks)

    def redoable(self) -> list[int]:
        """List the tasks that can come back: those that follow on the project's history as it is now."""
        record = self.record()
        history = histories(self.store)
        present = self.tasks
        if record is None or record.bases.get(len(history)) != history[-1]:
            return []
        return list(takewhile(lambda task: task in present and task in record.bases, count(len(history))))

    def bring_back(self, tasks: list[int]) -> None:
        """Move tasks back, the earliest first."""
        for task in tasks:
            self.aside.move_task(task, self.store)
        record = self.record()
        if record:
            restored = {model for model in record.models if model[0] in self.store.tasks()}
            list_models(self.store.root, listed_models(self.store.root) - restored)

    def close(self) -> None:
        """Mark the rollback as one that has nothing more to bring back."""
        self.store.path(Item.ROLLBACK_RECORD, part=self.number).unlink(missing_ok=True)
        if not self.tasks:
            shutil.rmtree(self.folder)

    def withdraw(self, task: int) -> None:
        """Keep a task from coming back, with those that were built on it."""
        record = self.record()
        if record and max(record.bases, default=0) >= task:
            bases = {number: base for number, base in record.bases.items() if number < task}
            self.save_record(record.model_copy(update={"bases": bases}))

    def is_withdrawn(self, task: int) -> bool:
        record = self.record()
        return record is None or task not in record.bases

    def delete(self, task: int) -> None:
        """Delete a task whose purge is unfinished. The two files that say so go last."""
        aside = self.aside
        last = (aside.path(Item.TASK_RECORD, task), aside.path(Item.EXAMPLES, task))
        for path in sorted(aside.layout.task_folder(task).iterdir(), key=lambda path: path.suffix != ".json"):
            if path not in last:  # Records go before the tensors that they name.
                path.unlink()
        self.store.remove_unused_parts()
        aside.remove_task(task)
        if not self.tasks:
            self.close()


def _model_ids(store: Store, tasks: list[int]) -> list[ModelId]:
    models = {task: store.model(task) for task in tasks}
    return [(task, model.weights) for task, model in models.items() if model]


def rollbacks(store: Store) -> list[UndoneTasks]:
    """List the rollbacks, the latest first."""
    return [UndoneTasks(store, number) for number in reversed(store.layout.rollbacks())]


class Line(NamedTuple):
    """A history that the project has, or can come back to: each task's folder. A `rollback` holds the last ones."""

    folders: dict[int, Path]
    rollback: UndoneTasks | None = None


def list_lines(store: Store) -> list[Line]:
    """List the present history, and then each one that a redo could bring back. None builds on a later one."""
    folders = {task: store.layout.task_folder(task) for task in store.tasks()}
    lines = [Line(folders)]
    starts = {history: dict(islice(folders.items(), length)) for length, history in enumerate(histories(store))}
    for undone in rollbacks(store):
        record = undone.record()
        tasks = undone.tasks
        if record is None or not tasks or record.bases.get(tasks[0]) not in starts:
            continue
        history = record.bases[tasks[0]]
        folders = starts[history]
        for task in takewhile(lambda task: task in tasks and task in record.bases, count(tasks[0])):  # noqa: B023
            history = extend_history(history, undone.aside, task)
            folders = folders | {task: undone.aside.layout.task_folder(task)}
            starts.setdefault(history, folders)
        lines.append(Line(folders, undone))
    return lines


def remove_stranded_models(store: Store) -> int:
    """Delete the models of the rolled-back tasks that cannot come back, and count them.

    Nothing tells which photos they were built on, so nothing could be taken out of them.
    """
    in_lines = {folder for line in list_lines(store) for folder in line.folders.values()} if rollbacks(store) else set()
    removed = 0
    for undone in rollbacks(store):
        for task in undone.tasks:
            if undone.aside.layout.task_folder(task) not in in_lines:
                undone.withdraw(task)
                removed += undone.aside.is_learned(task) and not undone.aside.is_purging(task)
                undone.aside.remove_learned(task)
                undone.aside.remove_bank(task)
    return removed


def set_aside(store: Store, task: int, exported_models: list[ModelId]) -> UndoneTasks:
    """Move the tasks after `task` into a rollback's folder, the latest first. A repeat finishes what a kill left."""
    later = store.tasks()[task:]
    history = histories(store)
    earlier = rollbacks(store)
    bases = {number: history[number - 1] for number in later}
    record = earlier[0].record() if earlier else None
    if record and record.task == task and bases.items() <= record.bases.items() and not bases.keys() & earlier[0].tasks:
        undone = earlier[0]
    else:
        models = {*_model_ids(store, later), *exported_models}
        record = RollbackRecord(task=task, bases=bases, models=sorted(models))
        undone = UndoneTasks(store, earlier[0].number + 1 if earlier else 1)
        undone.save_record(record)
    list_models(store.root, listed_models(store.root) | set(record.models))
    for number in reversed(later):
        store.move_task(number, undone.aside)
    return undone
