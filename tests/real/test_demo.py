"""`cc demo` from the built wheel, outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ccbm import Predictor, Project
from ccbm.demo import PHRASES
from ccbm.demo.drawing import CLASSES

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The wheel is installed alone, and borrows its dependencies from this environment."""
    folder = tmp_path_factory.mktemp("demo")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, Path(__file__).parents[2]], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True)
    options = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": str(folder / "site")}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", "import ccbm; print(ccbm.__file__)"], **options).startswith(
        str(folder)
    )
    return json.loads(subprocess.check_output([folder / "site" / "bin" / "cc", "demo", "--json"], **options))


def test_the_demo_learns_three_tasks_and_writes_its_report(demo):
    assert demo["tasks"] == [1, 2, 3]
    assert demo["last_accuracy"] >= 95
    assert Path(demo["report"]).read_text().count("data:image/jpeg") == 36


def test_the_top_three_reasons_are_true_of_the_drawings(demo, tmp_path):
    project, truths = Project(Path(demo["model"]).parent), []
    model = Predictor(project.export(tmp_path / "head.onnx", head_only=True))
    for task in project.status():
        images = project._store.held_out(task.task)[0]
        for label, prediction in zip(images.labels, model.predict_embeddings(images.features, top=3), strict=True):
            look = CLASSES[task.classes[label]]
            truths += [
                PHRASES[reason.name] in (look.colour, look.shape, look.pattern) for reason in prediction.concepts
            ]
    assert len(truths) >= 2.5 * 36
    assert sum(truths) / len(truths) >= 0.9
