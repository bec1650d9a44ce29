import base64
import re
import shutil

import numpy as np
import pytest

from ccbm import CcbmError, Predictor
from ccbm.cbm.papers.cc_cbm import stored_exemplars
from ccbm.core.arrays import unit_length
from ccbm.store.layout import Item
from tests.support.commands import cc, cc_json
from tests.support.photos import LOOKS, photo, snapshot, write_photos

CLASSES = ["cherry", "fern", "lake", "plum"]


@pytest.fixture
def photos(tmp_path):
    write_photos(tmp_path / "photos" / "test", CLASSES, count=4)
    return write_photos(tmp_path / "photos" / "train", CLASSES, count=8).parent


def traces(project, task):
    """Bytes that would show a single image of the task, by kind."""
    store = project._store
    examples = store.examples(task).all
    vectors = project._embedders.images(examples)
    found = {
        "digest": [example.key.encode() for example in examples],
        "path": ["/".join(example.path.parts[-2:]).encode() for example in examples],
        "embedding": [row.tobytes() for row in (*vectors, *unit_length(vectors))],
    }
    rows = (row.tobytes() for path in store.path(Item.ACTIVATIONS).glob("*") for row in np.load(path))
    shards = (np.load(path) for path in store.path(Item.PATCH_CACHE).glob("*/*.npy") if "keys" not in path.name)
    return found | {"activations": list(rows), "patches": [row.tobytes() for shard in shards for row in shard]}


def kinds_left(project, wanted):
    everything = b"".join(path.read_bytes() for path in project.path.rglob("*") if path.is_file())
    return {kind for kind, pieces in wanted.items() if any(piece in everything for piece in pieces)}


@pytest.mark.parametrize("strategy", ["anchored", "cc-cbm-der"])
def test_no_trace_of_a_single_image_is_left_and_learning_goes_on(project, photos, tmp_path, strategy):
    first = shutil.copytree(photos, tmp_path / "first", ignore=shutil.ignore_patterns("lake", "plum"))
    project.run(first, concepts=LOOKS, exact=True, strategy=strategy)
    wanted = traces(project, 1)
    wanted["thumbnail"] = re.findall(rb"base64,([^\"]+)", (project.path / "report.html").read_bytes())
    assert all(base64.b64decode(data).startswith(b"\xff\xd8") for data in wanted["thumbnail"])
    project.run(photos, concepts=LOOKS, exact=True, strategy=strategy)
    assert kinds_left(project, wanted) == set(wanted)
    own, model = snapshot(first), project.export(tmp_path / "before.onnx").read_bytes()

    result = cc("purge", "--task", 1, "--project", project.path)
    assert kinds_left(project, wanted) == set()
    assert snapshot(first) == own
    assert "hidden among 5 or more" in result.out
    assert "24 of your own files" in result.out
    assert "cherry" not in result.err  # No notice is about a class of eight.
    assert project.export(tmp_path / "after.onnx").read_bytes() == model
    assert [(task.purged, task.model) for task in project.status()] == [(True, "ready"), (False, "ready")]
    if strategy != "anchored":
        assert set(stored_exemplars(project._store.checkpoint(2, project._store.model(2))).labels) == {2, 3}

    summary = project.run(write_photos(tmp_path / "third", ["sun"]), concepts=LOOKS, exact=True)
    assert Predictor(summary.model).predict(photo("sun", "new")).label == "sun"
    assert project.build_cache().encoded == 0
    assert kinds_left(project, wanted) == set()


def test_eval_says_which_figures_are_estimates(copy):
    before = copy.evaluate()
    copy.purge(1)
    assert copy.evaluate().matrix == before.matrix
    assert "Every figure was measured before" in cc("cbm", "eval", "--project", copy.path).out
    copy.retire_classes(["sun"])
    figures = cc_json("cbm", "eval", "--project", copy.path)
    assert (figures["purged"], figures["estimated"][2:]) == ([1], [[False] * 3, [True, False, False, False]])
    assert figures["matrix"][3][0] == 100
    text = cc("cbm", "eval", "--project", copy.path).out
    assert text.splitlines()[4].split()[:4] == ["4", "~100.0", "~100.0", "100.0"]
    assert "6 of them purged and estimated" in text


def test_an_estimate_falls_when_a_look_alike_class_arrives(project, tmp_path):
    project.run(write_photos(tmp_path / "first", ["sun", "fern"], count=60))
    assert project.purge(1).small_classes == {}
    (write_photos(tmp_path / "twin", ["sun"], count=60) / "sun").rename(tmp_path / "twin" / "gold")
    assert 60 < project.run(tmp_path / "twin").evaluation.matrix[1][0] < 90


def test_with_everything_purged_the_model_still_works_and_is_never_relearned(copy):
    for task in (1, 2, 3):
        copy.purge(task)
    assert len(list((copy.path / "train").glob("*/*"))) == 36
    with pytest.raises(CcbmError, match="purged"):
        copy.train_task(3)
    with pytest.raises(CcbmError, match="no new photo"):
        copy.add_task(copy.path / "train")
    assert cc("cbm", "audit", "--project", copy.path).status == 2
    copy.merge_classes(["cherry"], "plum")
    assert Predictor(copy.export(copy.path / "model.onnx")).predict(photo("cherry", "new")).label == "plum"


def test_a_task_that_is_not_learned_is_not_purged(project, photos):
    project.add_task(photos)
    with pytest.raises(CcbmError, match="not learned yet"):
        project.purge(1)


def test_a_whole_network_loses_its_pictures_and_goes_on(project, photos, models):
    project.add_tasks(photos, increment=2)
    project.build_concepts()
    flags = ["--strategy", "freeze-all-gem", "--network", models.backbone, "--epochs", 1, "--project", project.path]
    cc_json("controller", "train-task", 1, *flags)
    pictures = {"picture": [image.tobytes() for image in project._store.held_out_images(1).pixels]}
    assert kinds_left(project, pictures)
    assert any("replay memory" in line for line in project.purge(1).removed)
    assert not kinds_left(project, pictures)
    cc_json("controller", "train-task", 2, *flags)
    assert project.controller.evaluate().matrix[1][0] is None
