"""`cc demo` from the built wheel, outside the checkout."""

import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import astuple
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ccbm import Predictor, Project
from ccbm.demo import PHRASES
from ccbm.demo.drawing import CLASSES, Appearance, draw
from ccbm.embedding.runners import fastest_runner
from tests.support.onnx_checks import trained_model
from tests.support.photos import encoded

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


@pytest.mark.slow
def test_taught_scores_follow_the_attribute_on_combinations_that_no_class_has(demo, tmp_path):
    """A row that only recognised the classes would fail here."""
    project = Project(
        shutil.copytree(Path(demo["model"]).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.onnx"))
    )
    rows = [
        f"{name},{phrase},{word in astuple(look)}" for name, look in CLASSES.items() for phrase, word in PHRASES.items()
    ]
    (tmp_path / "answers.csv").write_text("\n".join(["class,concept,answer", *rows]))
    task, chance = project.teach(tmp_path / "answers.csv").task, random.Random(0)
    every_look = product(*(sorted(set(words)) for words in zip(*map(astuple, CLASSES.values()), strict=True)))
    looks = [Appearance(*words) for words in every_look if Appearance(*words) not in CLASSES.values()][::2]
    runner = fastest_runner(project._embedders.encoder)
    bottleneck = trained_model(project, task).bottleneck
    scores = bottleneck.scores(np.stack(runner.embed_files([encoded(draw(look, chance)) for look in looks])))
    areas = [
        roc_auc_score([PHRASES[text] in astuple(look) for look in looks], scores[:, column])
        for column, text in enumerate(bottleneck.concepts)
        if bottleneck.basis(column) == "classes"
    ]
    assert len(areas) >= 12
    assert np.mean(areas) >= 0.9
