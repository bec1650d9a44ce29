"""Go back to an earlier task. What came after it is set aside, since its photos may be gone."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ccbm.core.files import write_json
from ccbm.errors import CcbmError
from ccbm.serve.model import ExportedModel
from ccbm.store.records import EditLog
from ccbm.store.store import MODEL_FILE, UNDONE_FOLDER, Store
from ccbm.workflow.cbm.export import export, export_earlier_heads
from ccbm.workflow.steps.embedders import Embedders

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rollback:
    """The `undone` tasks are in `folder`. `model` is the project's exported file, if it had to be written again."""

    task: int
    undone: list[int]
    folder: Path | None
    model: Path | None


def roll_back(store: Store, models: Embedders, task: int) -> Rollback:
    """The latest task goes first, so a kill leaves a shorter rollback, which a repeat finishes."""
    store.task(task)
    if not store.is_learned(task):
        raise CcbmError(f"Task {task} is not learned, so there is no model to go back to. See: cc status")
    record, later, edits = store.model(task), store.tasks()[task:], store.edits()
    if record:
        store.checkpoint(task, record)  # It must be whole before anything is given up for it.
    kept = record.edits if record else edits
    folder = None
    if later or kept != edits:
        folder = store.root / UNDONE_FOLDER / str(max((int(path.name) for path in store.rollbacks()), default=0) + 1)
        write_json(folder / "edits.json", EditLog(edits=edits).model_dump())
        for number in reversed(later):
            store.undo_task(number, folder)
        if kept != edits:
            store.save_edits(kept)
    return Rollback(task, later, folder, _renew_export(store, models, task) if record else None)


def _renew_export(store: Store, models: Embedders, task: int) -> Path | None:
    """Otherwise a server on the project would go on answering with an undone task."""
    path = store.root / MODEL_FILE
    try:
        old = ExportedModel(path)
    except CcbmError:
        return None
    top = next(output.shape[1] for output in old.session.get_outputs() if output.name == "top_concepts")
    if old.metadata.provenance.task <= task:
        export_earlier_heads(store, models, top)
        return None
    if old.metadata.provenance.precision != "fp32":
        log.warning("%s was in %s, and is written in fp32.", path, old.metadata.provenance.precision)
    return export(store, models, path, task, old.preprocessing is None, top)
