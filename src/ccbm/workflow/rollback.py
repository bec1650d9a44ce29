"""Go back to an earlier task, and forward again. What came after it is set aside, since its photos may be gone."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ccbm.errors import CcbmError
from ccbm.onnx_io.files import read_provenance
from ccbm.store.rollbacks import rollbacks, set_aside
from ccbm.workflow.cbm.edit import restore_edits
from ccbm.workflow.cbm.own_export import renew_export, rewrite_export
from ccbm.workflow.steps.exports import export_state
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rollback:
    """What a rollback did. The `undone` tasks are in `folder`, and `model` is the export if it was renewed."""

    task: int
    undone: list[int]
    folder: Path | None
    model: Path | None


@dataclass(frozen=True)
class Redo:
    """What a redo did. The `tasks` are back, and `model` is the export if it was renewed."""

    tasks: list[int]
    model: Path | None


def roll_back(workspace: Workspace, task: int) -> Rollback:
    """Set aside the tasks after `task`. A repeat finishes what a kill left."""
    store = workspace.store
    store.task(task)
    if not store.is_learned(task):
        raise CcbmError(f"Task {task} is not learned, so there is no model to go back to. See: cc status")
    if record := store.model(task):
        store.checkpoint(task, record)  # It must be whole before anything is given up for it.
    later, folder = store.tasks()[task:], None
    exports = {path: read_provenance(path) for path in sorted(store.root.glob("[!.]*.onnx"))}
    newer = {path: made for path, made in exports.items() if made and made.task > task}
    if later:
        folder = set_aside(store, task, [(made.task, made.model_digest) for made in newer.values()]).folder
    restore_edits(store)
    if record and newer and export_state(store) == "missing":  # A server would be left with an older task, or none.
        return Rollback(task, later, folder, rewrite_export(workspace, like=next(iter(newer))))
    return Rollback(task, later, folder, renew_export(workspace))


def redo(workspace: Workspace) -> Redo:
    """Bring back the tasks of the latest rollback that fits the history. A repeat finishes what a kill left."""
    store, last = workspace.store, len(workspace.store.tasks())
    candidates = rollbacks(store)
    undone = next((u for u in candidates if u.redoable() or (u.record() and not u.tasks)), None)
    if undone is None:
        if tasks := next((u.tasks for u in candidates if u.tasks), None):
            advice = f" To go back there, run: cc tasks rollback {tasks[0] - 1}" if last >= tasks[0] else ""
            raise CcbmError(
                f"Task {tasks[0]} cannot come back: the project has changed since it was rolled back.{advice}"
            )
        raise CcbmError("No task has been rolled back, so there is nothing to redo.")
    tasks = undone.redoable()
    for task in tasks:
        if model := undone.aside.model(task):
            undone.aside.checkpoint(task, model)
    undone.bring_back(tasks)
    restore_edits(store)
    undone.close()
    if undone.tasks:
        log.warning("Task %d stays aside, since a task that it was built on is purged.", undone.tasks[0])
    return Redo(tasks, renew_export(workspace))
