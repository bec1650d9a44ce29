"""Go back to an earlier task, and forward again. What came after it is set aside, since its photos may be gone."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ccbm.errors import CcbmError, listing
from ccbm.history.task import Task
from ccbm.onnx_io.files import read_provenance
from ccbm.store.rollbacks import UndoneTasks, rollbacks, set_aside
from ccbm.workflow.own_export import export_state, rewrite_export, update_export
from ccbm.workflow.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rollback:
    """What a rollback did.

    Attributes:
        task: The task that is now the last.
        undone: The tasks that were set aside.
        folder: Where those are, if there are any.
        model: The path of `model.onnx`, if it was written again.
    """

    task: int
    undone: list[int]
    folder: Path | None
    model: Path | None


@dataclass(frozen=True)
class Redo:
    """What a redo did.

    Attributes:
        tasks: The tasks that are back.
        model: The path of `model.onnx`, if it was written again.
    """

    tasks: list[int]
    model: Path | None


def roll_back(workspace: Workspace, number: int) -> Rollback:
    """Set aside the tasks after one. A repeat finishes what a kill left."""
    store = workspace.store
    task = workspace.history.task(number)
    if not task.is_learned:
        raise CcbmError(f"Task {number} is not learned, so there is no model to go back to. See: cc status")
    _require_whole(task)
    later = [task.number for task in workspace.history.tasks[number:]]
    waiting_edits = [
        edit for other in workspace.history.tasks[number:] if not other.model for edit in other.record.edits
    ]
    exports = {path: read_provenance(path) for path in sorted(store.root.glob("[!.]*.onnx"))}
    newer = {path: made for path, made in exports.items() if made and made.task > number}
    folder = None
    if later:
        folder = set_aside(store, number, [(made.task, made.model_digest) for made in newer.values()]).folder
    if waiting_edits:
        log.warning("These edits waited with a task that was not learned, and go with it: %s.", listing(waiting_edits))
    if task.model and newer and export_state(workspace.history) == "missing":
        # A server would be left with an older task, or none.
        return Rollback(number, later, folder, rewrite_export(workspace, like=next(iter(newer))))
    return Rollback(number, later, folder, update_export(workspace))


def redo(workspace: Workspace) -> Redo:
    """Bring back the tasks of the latest rollback that fits the history. A repeat finishes what a kill left."""
    undone = _choose_rollback(workspace)
    numbers = undone.redoable()
    for number in numbers:
        _require_whole(Task(undone.aside, number))
    undone.bring_back(numbers)
    undone.close()
    if undone.tasks:
        log.warning("Task %d stays aside, since a task that it was built on is purged.", undone.tasks[0])
    return Redo(numbers, update_export(workspace))


def _choose_rollback(workspace: Workspace) -> UndoneTasks:
    candidates = rollbacks(workspace.store)
    for undone in candidates:
        if undone.redoable() or (undone.record() and not undone.tasks):
            return undone
    for undone in candidates:
        if undone.tasks:
            first = undone.tasks[0]
            advice = f" To go back there, run: cc tasks rollback {first - 1}" if len(workspace.history) >= first else ""
            raise CcbmError(f"Task {first} cannot come back: the project has changed since it was rolled back.{advice}")
    raise CcbmError("No task has been rolled back, so there is nothing to redo.")


def _require_whole(task: Task) -> None:
    """Raise if a task's model is damaged, before anything is given up for it."""
    if task.model:
        task.load_checkpoint()
