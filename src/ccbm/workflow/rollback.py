"""Go back to an earlier task. What came after it is set aside, since its photos may be gone."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ccbm.errors import CcbmError
from ccbm.serve.model import ExportedModel
from ccbm.store.layout import Item
from ccbm.workflow.cbm.export import ExportOptions, export, export_earlier_heads
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rollback:
    """What a rollback did. The `undone` tasks are in `folder`, and `model` is the export if it was renewed."""

    task: int
    undone: list[int]
    folder: Path | None
    model: Path | None


def roll_back(workspace: Workspace, task: int) -> Rollback:
    """Set aside the tasks after `task`. The latest goes first, so a repeat finishes what a kill left."""
    store = workspace.store
    store.task(task)
    if not store.is_learned(task):
        raise CcbmError(f"Task {task} is not learned, so there is no model to go back to. See: cc status")
    record, later, edits = store.model(task), store.tasks()[task:], store.edits()
    if record:
        store.checkpoint(task, record)  # It must be whole before anything is given up for it.
    kept_edits = record.edits if record else edits
    folder = store.set_aside(later) if later or kept_edits != edits else None
    if kept_edits != edits:
        store.save_edits(kept_edits)
    return Rollback(task, later, folder, _renew_export(workspace, task) if record else None)


def _renew_export(workspace: Workspace, task: int) -> Path | None:
    """Export the project's model again, since a server would go on answering with an undone task."""
    path = workspace.store.path(Item.EXPORT)
    try:
        old = ExportedModel(path)
    except CcbmError:
        return None
    top = next(output.shape[1] for output in old.session.get_outputs() if output.name == "top_concepts")
    if old.metadata.provenance.task <= task:
        export_earlier_heads(workspace, top)
        return None
    if old.metadata.provenance.precision != "fp32":
        log.warning("%s was in %s, and is written in fp32.", path, old.metadata.provenance.precision)
    return export(workspace, path, task, ExportOptions(head_only=old.preprocessing is None, top=top))
