"""Keep the project's `model.onnx` at its latest model, in the form that it was given."""

from pathlib import Path
from typing import TYPE_CHECKING

from ccbm.errors import CcbmError
from ccbm.store.layout import Item
from ccbm.store.records import ExportRecord
from ccbm.workflow.steps.exports import digest_latest, export_state, stored_heads, wanted_heads
from ccbm.workflow.steps.workspace import Workspace

if TYPE_CHECKING:  # It brings in onnx and onnxruntime, which a project whose files are up to date does without.
    from ccbm.workflow.cbm.export import ExportOptions


def choose_export(workspace: Workspace, task: int | None, options: "ExportOptions") -> None:
    """Write `model.onnx` as the user asks, and record what the file itself does not tell."""
    from ccbm.workflow.cbm.export import export

    store = workspace.store
    export(workspace, store.path(Item.EXPORT), task, options)
    probe = str(options.probe.resolve()) if options.probe else None
    if task in (None, store.latest_task()):
        store.save_export_record(ExportRecord(probe=probe))
    else:
        store.save_export_record(ExportRecord(probe=probe, task=task, latest=digest_latest(store)))


def rewrite_export(workspace: Workspace, like: Path | None = None) -> Path:
    """Write the latest model to `model.onnx`, in the form that this file has, or the file `like`."""
    from ccbm.workflow.cbm.export import export, read_options

    store = workspace.store
    path = store.path(Item.EXPORT)
    return export(workspace, path, None, read_options(like or path, store.export_record().probe))


def renew_export(workspace: Workspace) -> Path | None:
    """Bring any `model.onnx` and the earlier tasks' heads up to date. Return its path if it was written."""
    store = workspace.store
    path, state = store.path(Item.EXPORT), export_state(store)
    try:
        if state == "stale":
            return rewrite_export(workspace)
        if state == "ready" and wanted_heads(store).keys() != stored_heads(store):
            from ccbm.workflow.cbm.export import export_earlier_heads, read_options

            export_earlier_heads(workspace, read_options(path, None).top)
    except CcbmError as error:
        raise CcbmError(f"The project is saved, but {path} could not be renewed. {error}") from error
    return None
