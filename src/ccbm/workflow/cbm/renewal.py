"""Write a project's own export again, in the form that it has."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ccbm.errors import CcbmError
from ccbm.onnx_io.contract import Provenance
from ccbm.serve.model import ExportedModel
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.cbm.export import ExportOptions, export, export_earlier_heads
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExistingExport:
    provenance: Provenance
    options: ExportOptions


def read_export(path: Path) -> ExistingExport | None:
    """Read the form of an exported concept model, if `path` has one."""
    with suppress(CcbmError):
        model = ExportedModel(path)
        top = next(output.shape[1] for output in model.session.get_outputs() if output.name == "top_concepts")
        return ExistingExport(model.metadata.provenance, ExportOptions(model.preprocessing is None, top))
    return None


def read_exports(store: Store) -> dict[Path, ExistingExport]:
    """Read the form of each model in the project's own folder, where the server looks for them."""
    return {path: old for path in sorted(store.root.glob("[!.]*.onnx")) if (old := read_export(path))}


def renew_export(workspace: Workspace, old: ExistingExport, task: int | None) -> Path | None:
    """Write the earlier tasks' heads again, and with a `task` the project's export too, in the form of `old`."""
    path = workspace.store.path(Item.EXPORT)
    export_earlier_heads(workspace, old.options.top)
    if task is None:
        return None
    if old.provenance.precision != "fp32":
        log.warning("The export was in %s, and %s is written in fp32.", old.provenance.precision, path)
    return export(workspace, path, task, old.options)
