"""Image classifiers that give their reasons and keep learning.

The names in `__all__` are the public API. They load on first use, because the `cc` launcher
imports this file on its way to the C compiler.
"""

import os

__version__ = "0.1.0"
__all__ = [
    "CcbmError",
    "ConceptClassifier",
    "Failure",
    "Inbox",
    "LanguageModel",
    "Prediction",
    "Predictions",
    "Predictor",
    "Project",
    "embed",
]

# onnxruntime reads this when it is imported, and otherwise reports usage to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ccbm.conceptbank.sources.chat import LanguageModel
    from ccbm.errors import CcbmError
    from ccbm.estimator import ConceptClassifier
    from ccbm.project import Project
    from ccbm.serve.inbox import Inbox
    from ccbm.serve.inference import Failure
    from ccbm.serve.predictions import Predictions
    from ccbm.serve.predictor import Predictor
    from ccbm.serve.reasoning import Prediction
    from ccbm.workflow.embed import embed

_HOMES = {
    "CcbmError": "ccbm.errors",
    "ConceptClassifier": "ccbm.estimator",
    "Failure": "ccbm.serve.inference",
    "Inbox": "ccbm.serve.inbox",
    "LanguageModel": "ccbm.conceptbank.sources.chat",
    "Prediction": "ccbm.serve.reasoning",
    "Predictions": "ccbm.serve.predictions",
    "Predictor": "ccbm.serve.predictor",
    "Project": "ccbm.project",
    "embed": "ccbm.workflow.embed",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ccbm' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
