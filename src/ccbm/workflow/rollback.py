"""Go back to an earlier task, and forward again. What came after it is set aside, since its photos may be gone."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ccbm.errors import CcbmError
from ccbm.store.layout import Item
from ccbm.store.rollbacks import rollbacks, set_aside
from ccbm.workflow.cbm.edit import restore_edits
from ccbm.workflow.cbm.renewal import read_exports, renew_export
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
    later, exports = store.tasks()[task:], read_exports(store)
    newer = [old for old in exports.values() if old.provenance.task > task]
    own, folder = exports.get(store.path(Item.EXPORT)), None
    if later:
        models = [(old.provenance.task, old.provenance.model_digest) for old in newer]
        folder = set_aside(store, task, models, own.provenance.task if own else None).folder
    restore_edits(store)
    # A server would go on answering with an undone task, or else with an older one than this.
    template = own or next(iter(newer), None)
    if not record or not template:
        return Rollback(task, later, folder, None)
    is_outdated = bool(newer) and (own is None or own.provenance.task != task)
    return Rollback(task, later, folder, renew_export(workspace, template, task if is_outdated else None))


def redo(workspace: Workspace) -> Redo:
    """Bring back the tasks of the latest rollback that fits the history. A repeat finishes what a kill left."""
    store, last = workspace.store, len(workspace.store.tasks())
    candidates = rollbacks(store)
    undone = next((u for u in candidates if u.redoable() or (u.record() and not u.tasks)), None)
    if undone is None or (record := undone.record()) is None:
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
    path, own = None, read_exports(store).get(store.path(Item.EXPORT))
    if own and store.latest_task():
        wanted = min(record.exported or store.latest_task(), store.latest_task())
        path = renew_export(workspace, own, wanted if wanted != own.provenance.task else None)
    undone.close()
    if undone.tasks:
        log.warning("Task %d stays aside, since a task that it was built on is purged.", undone.tasks[0])
    return Redo(tasks, path)
