"""`cc demo` from the built wheel, outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ccbm import Predictor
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


def test_the_top_three_reasons_are_true_of_the_drawings(demo):
    photos = sorted(Path(demo["model"]).parent.glob("images/test/*/*.png"))
    truths = []
    for photo, prediction in zip(photos, Predictor(demo["model"]).predict_many(photos, top=3), strict=True):
        look = CLASSES[photo.parent.name]
        truths += [PHRASES[reason.name] in (look.colour, look.shape, look.pattern) for reason in prediction.concepts]
    assert len(truths) >= 2.5 * len(photos)
    assert sum(truths) / len(truths) >= 0.9
