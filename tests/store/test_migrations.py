"""Stored histories. Each fixture was written once, in its format, and is never written again.

All learned `march` and `april`, merged two classes, purged task 1, learned `may`, merged again, and rolled back one
more task. The later ones also have a corrected label and answers, and `format-2` and `format-4` a ban.
They use the models of `format-1`.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ccbm import Predictor, Project
from ccbm.core.files import digest_file
from tests.support.commands import cc, cc_json
from tests.support.history import assert_holds, counts, files_with, serve
from tests.support.photos import photo, snapshot, write_photos

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=["format-1-history", "format-2", "format-3", "format-4"])
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "work"))
    shutil.copytree(FIXTURES / "format-1" / "models", "models")
    Path("phrases.txt").write_text("dots\nstripes\na glow\nrough skin\n")
    return json.loads(Path("expected.json").read_text())


def do(command):
    source = ["--from", "phrases.txt"] if command.startswith("run") else []
    result = cc(*command.split(), *source, "--project", "shop")
    assert result.status == 0, result.err
    return result


def assert_answers(expected, task, old):
    predictor = Predictor(Project("shop").export("head.onnx", task, head_only=True))
    predictions = predictor.predict_embeddings(np.array(expected["embeddings"], np.float32), top=2)
    assert_holds([prediction.to_dict() for prediction in predictions], old)


def test_it_opens_whole_and_reading_changes_nothing(expected):
    before = snapshot(Path("shop"))
    for command, answer in expected["commands"].items():
        assert_holds(cc_json(*command.split(), "--project", "shop"), answer)
    assert [task.model for task in Project("shop").status()] == ["ready"] * len(expected["tasks"])
    for task, old in enumerate(expected["tasks"], start=1):
        assert_answers(expected, task, old)
    assert snapshot(Path("shop")) == before


def test_it_goes_on_learning_and_its_earlier_models_stay(expected):
    before = counts(Project("shop"))
    write_photos(Path("july"), ["snow", "plum"], count=2)
    do("run july")
    assert counts(Project("shop")) == before | {"snow": 2, "blue": before["blue"] + 2}
    assert "format_version = 4" in Path("shop/ccbm.toml").read_text()
    history = Project("shop")._history()
    assert all(task.model.earlier_accuracies is None for task in history)
    assert [bool(task.examples.corrections) for task in history] == [bool(task.record.relabelled) for task in history]
    for task, old in enumerate(expected["tasks"], start=1):
        assert_answers(expected, task, old)


def test_its_rollback_can_be_redone(expected):
    do("tasks redo")
    assert_answers(expected, None, expected["undone"])
    do("cbm export -o shop/model.onnx")
    assert serve(Path("shop")).get(None).task == len(expected["tasks"]) + 1


def test_its_rolled_back_task_can_be_purged(expected):
    task = len(expected["tasks"]) + 1
    keys = [key.encode() for key in Project("shop")._store.of_rollback(1).examples(task).keys]
    assert files_with(Path("shop"), keys)
    do(f"purge --task {task}")
    assert files_with(Path("shop"), keys) == []
    assert_answers(expected, None, expected["tasks"][-1])


def test_its_purge_holds(expected):
    before, purged = counts(Project("shop")), sorted(Path("shop/march").resolve().glob("*/*"))
    traces = [digest_file(file).encode() for file in purged]
    assert "Nothing to do" in do("run shop/march").out
    for file in purged:
        os.utime(file, (0, 0))
    photo("fern", "new", (12, 10)).save("shop/march/fern/new.png")
    assert "Passing over 8 purged photos" in do("run shop/march").err
    assert counts(Project("shop")) == before | {"fern": before["fern"] + 1}
    assert files_with(Path("shop"), traces) == []


def test_a_model_keeps_its_figures_where_an_earlier_one_was_replaced(expected):
    record = Path("shop/tasks/1/model.json")
    stored = json.loads(record.read_text())
    is_earlier_format = "correct" in stored
    if is_earlier_format:  # As if task 1 had been learned again, with another result.
        record.write_text(json.dumps(stored | {"correct": [[0]]}))
    Project("shop").configure(seed=1)
    assert_holds(cc_json("cbm", "eval", "--project", "shop"), expected["commands"]["cbm eval"])
    earlier = [task.model.earlier_accuracies for task in Project("shop")._history()]
    assert [rows is not None for rows in earlier] == [False] + [is_earlier_format] * (len(earlier) - 1)
