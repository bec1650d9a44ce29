"""Open what a release stored, and ask it what that release was asked."""

import json
import shutil
from pathlib import Path

import numpy as np

from ccbm import Predictor, Project
from tests.support.commands import cc_json

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Inputs of the width of format-1's encoder. They are no photo's, so every weight bears on the answers.
EMBEDDINGS = np.sin(np.arange(32, dtype=np.float32) ** 2).reshape(2, 16)


def unpack(release, folder):
    """Copy a release's fixture and the models that it names into a folder, and return the recorded answers."""
    shutil.copytree(FIXTURES / f"released-{release}", folder, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "format-1" / "models", folder / "models")
    return json.loads((folder / "expected.json").read_text())


def write_hub_cache(folder):
    """Write a cache of the model hub that has format-1's models as `tiny/clip` and `tiny/sentences`."""
    commit = "1" * 40
    for name in ("clip", "sentences"):
        repository = folder / f"models--tiny--{name}"
        shutil.copytree(FIXTURES / "format-1" / "models" / name, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(commit)
    return folder


def ask_commands(name):
    """Return what the commands that only read say of a project."""
    commands = ["status", "concepts list", "classes list"]
    if Project(name).status()[0].model != "missing":
        commands.append("cbm eval")
    answers = {command: cc_json(*command.split(), "--project", name) for command in commands}
    del answers["status"]["project"]  # The folder's full path.
    return answers


def ask_model(name, task=None):
    """Export a task's model, and return the edits that the file lists, its classes' concepts and its predictions."""
    predictor = Predictor(Project(name).export("head.onnx", task, head_only=True))
    return {
        "edits": predictor.metadata.provenance.edits,
        "class_concepts": predictor.metadata.class_concepts,
        "predictions": [prediction.to_dict() for prediction in predictor.predict_embeddings(EMBEDDINGS, top=2)],
    }


def ask_estimator(estimator):
    """Return an estimator's labels, concept scores and explanations."""
    return {
        "labels": estimator.predict(EMBEDDINGS).tolist(),
        "probabilities": estimator.predict_proba(EMBEDDINGS).tolist(),
        "concepts": estimator.get_feature_names_out().tolist(),
        "scores": estimator.transform(EMBEDDINGS).tolist(),
        "explanations": [reasons.to_dict() for reasons in estimator.explain(EMBEDDINGS, top=2, versus=True)],
    }
