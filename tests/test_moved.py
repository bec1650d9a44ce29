"""Programs may import or unpickle the types that public methods return, by the paths that a release gave them."""

import pickle
import subprocess
import sys
from importlib import import_module

import pytest

from ccbm import Predictor

RELEASED = {
    "cbm.difference": "ClassChange Difference",
    "cbm.metrics": "Evaluation",
    "conceptbank.bank": "Bank Concept Reply",
    "conceptbank.sources.chat": "LanguageModel",
    "contract": "Agreement HeadTable ImageInput Metadata Provenance",
    "controller.dissection": "Dissection Unit",
    "controller.evolution": "Evolution Frozen UnitHistory",
    "errors": "CcbmError DataGoneError ImageError UntraceableError",
    "networks": "Controller",
    "progress": "Progress",
    "project": "Project RunSummary",
    "serve.predictor": "Failure Predictor",
    "serve.reasoning": "Answer Contrast Prediction Reason",
    "stages.auditing": "Audit Baseline ConceptAudit",
    "stages.caching": "CacheSummary",
    "stages.classes": "ClassStatus",
    "stages.comparing": "Comparison",
    "stages.controlling": "NetworkSummary",
    "stages.editing": "EditSummary",
    "stages.purging": "Purge",
    "stages.rollback": "Rollback",
    "stages.status": "TaskStatus",
    "stages.training": "TrainingSummary",
}


@pytest.mark.parametrize("module", RELEASED)
def test_each_released_path_gives_a_type(module):
    assert all(isinstance(getattr(import_module(f"ccbm.{module}"), name), type) for name in RELEASED[module].split())


def test_pickles_with_the_released_paths_load_in_a_new_process(trained):
    values = [trained.evaluate(), trained.status(), Predictor(trained.path / "model.onnx").metadata]
    data = pickle.dumps(values, protocol=0)  # In which names are lines of text.
    for now, released in {
        b"ccbm.cbm.evaluation.metrics": b"ccbm.cbm.metrics",
        b"ccbm.workflow.steps.status": b"ccbm.stages.status",
        b"ccbm.onnx_io.contract": b"ccbm.contract",
        b"ccbm.data.preprocessing\nPreprocessing": b"ccbm.contract\nImageInput",
    }.items():
        assert now in data
        data = data.replace(now, released)
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    assert subprocess.check_output([sys.executable, "-c", program], input=data).decode().strip() == str(values)


def test_a_module_that_never_existed_is_still_not_found():
    with pytest.raises(ModuleNotFoundError):
        import_module("ccbm.stages.nothing")
