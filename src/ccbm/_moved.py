"""Keep the released import paths of the types that public methods return, for imports and for pickles."""

from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each former module, with its types by the module that holds them now. `Old=New` marks a type that was renamed too.
_MOVED: dict[str, dict[str, str]] = {
    "ccbm.cbm.difference": {"ccbm.cbm.evaluation.diff": "ClassChange Difference"},
    "ccbm.cbm.metrics": {"ccbm.cbm.evaluation.metrics": "Evaluation"},
    "ccbm.contract": {
        "ccbm.onnx_io.contract": "Agreement HeadTable Metadata Precision Provenance",
        "ccbm.data.preprocessing": "ImageInput=Preprocessing",
    },
    "ccbm.networks": {"ccbm.controller_api": "Controller"},
    "ccbm.progress": {"ccbm.core.progress": "OnProgress Progress"},
    "ccbm.stages": {},
    "ccbm.stages.auditing": {"ccbm.workflow.cbm.audit": "Audit Baseline ConceptAudit"},
    "ccbm.stages.caching": {"ccbm.workflow.steps.cache": "CacheSummary"},
    "ccbm.stages.classes": {"ccbm.workflow.cbm.classes": "ClassStatus"},
    "ccbm.stages.comparing": {"ccbm.workflow.cbm.diff": "Comparison"},
    "ccbm.stages.controlling": {"ccbm.workflow.controller.train": "NetworkSummary"},
    "ccbm.stages.editing": {"ccbm.workflow.cbm.edit": "EditSummary"},
    "ccbm.stages.purging": {"ccbm.workflow.purge": "Purge"},
    "ccbm.stages.rollback": {"ccbm.workflow.rollback": "Rollback"},
    "ccbm.stages.status": {"ccbm.workflow.steps.status": "TaskStatus"},
    "ccbm.stages.training": {"ccbm.workflow.cbm.train": "TrainingSummary"},
}


class _FormerModuleLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        for home, names in _MOVED[module.__name__].items():
            for name in names.split():
                old, _, new = name.partition("=")
                setattr(module, old, getattr(import_module(home), new or old))


def former_module(name: str) -> ModuleSpec | None:
    """Describe a module that has moved, for the import system."""
    return ModuleSpec(name, _FormerModuleLoader(), is_package=not _MOVED[name]) if name in _MOVED else None
