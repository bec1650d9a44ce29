"""Classes change without their photos."""

import shutil

import numpy as np
import pytest

from ccbm import CcbmError, Predictor, Project
from tests.support.commands import cc, cc_json
from tests.support.onnx_checks import assert_adds_up, open_plain, run
from tests.support.photos import COLOURS, photo, snapshot, write_photos

PIXELS = np.stack([photo(name, "new") for name in COLOURS])


@pytest.fixture
def shop(copy):
    for name in ("train", "test", "cache"):
        shutil.rmtree(copy.path / name)
    return copy


def exported(project):
    return Predictor(project.export(project.path / "model.onnx"))


def labels(project):
    return [prediction.label for prediction in exported(project).predict_many(PIXELS)]


def outputs(project):
    return run(open_plain(project.export(project.path / "model.onnx")), PIXELS)


def memory(project):
    task = project.status()[-1].task
    return project._store.checkpoint(task, project._store.model(task)).memory


def test_a_known_class_takes_new_photos_of_another_look(shop, tmp_path):
    (tmp_path / "april" / "Cherry").mkdir(parents=True)
    dark = [photo("cherry", index).point(lambda value: value // 5) for index in range(13)]
    for index, image in enumerate(dark[1:]):
        image.save(tmp_path / "april" / "Cherry" / f"{index}.png")
    before, old = outputs(shop), exported(shop).predict(dark[0])
    assert shop.run(tmp_path / "april").tasks == [4]
    assert (shop.status()[3].classes, shop.status()[3].extended) == ([], ["cherry"])
    assert memory(shop).counts.tolist() == [18, 6, 6, 6, 6, 6]  # The model got them wrong, so none is held out.
    new = exported(shop).predict(dark[0])
    assert (new.label, labels(shop)) == ("cherry", list(COLOURS))
    assert new.probability > old.probability or old.label != "cherry"
    assert np.array_equal(outputs(shop)["concept_scores"], before["concept_scores"])
    assert shop.run(tmp_path / "april").tasks == [1, 4]
    assert len(shop.status()) == 4


def test_a_renamed_class_keeps_its_id_its_answers_and_its_old_name(shop, tmp_path):
    before = outputs(shop)
    assert cc_json("classes", "rename", "Fern", "moss", "--project", shop.path)["task"] == 4
    assert labels(shop)[1] == "moss"
    assert np.array_equal(outputs(shop)["logits"], before["logits"])
    old_folders = write_photos(tmp_path / "photos", ["fern"])
    assert cc_json("report", shop.path / "model.onnx", old_folders, "-o", tmp_path / "a.csv")["correct"] == 6
    assert shop.add_task(old_folders) == 5
    assert shop.status()[4].extended == ["moss"]


def test_merged_classes_share_one_label_and_no_id_moves(shop):
    cc_json("classes", "merge", "cherry", "plum", "--into", "stone fruit", "--project", shop.path)
    assert labels(shop) == ["stone fruit", "fern", "lake", "stone fruit", "snow", "sun"]
    found = outputs(shop)
    assert found["label"].tolist() == [0, 1, 2, 0, 4, 5]
    assert not found["probabilities"][:, 3].any()
    assert_adds_up(found)
    assert memory(shop).counts.tolist() == [12, 6, 6, 6, 6]
    assert (shop.evaluate().last_accuracy, shop.evaluate().images) == (100, [6, 6, 6, 0])
    assert "merged into stone fruit" in cc("classes", "list", "--project", shop.path).out
    assert shop.audit(quick=True).fidelity > 0.9
    assert "plum" in cc("cbm", "diff", 3, 4, "--project", shop.path).out


def test_a_retired_class_is_never_given_until_it_is_restored(shop, tmp_path, caplog):
    cc_json("classes", "retire", "fern", "--project", shop.path)
    model = exported(shop)
    for prediction in model.predict_many(PIXELS, versus=True):
        assert "fern" not in (prediction.label, prediction.contrast.label)
    assert shop.evaluate().images == [3, 6, 6, 0]
    photos = write_photos(tmp_path / "may", ["fern", "sun"])
    shop.run(photos)
    assert "retired classes: fern" in caplog.text
    cc_json("classes", "restore", "fern", "--project", shop.path)
    assert outputs(shop)["label"].tolist() == list(range(6))
    assert shop.evaluate().last_accuracy == 100


def test_a_ban_follows_its_class_through_a_rename(shop):
    banned = next(iter(exported(shop).metadata.class_concepts["sun"]))
    shop.ban_concept(banned, "sun")
    shop.rename_class("sun", "gold")
    shop.retire_classes(["lake"])
    assert banned not in exported(shop).metadata.class_concepts["gold"]


def test_a_rollback_gives_back_the_earlier_model_and_loses_nothing(shop, tmp_path):
    second, third = (shop.export(tmp_path / f"{task}.onnx", task).read_bytes() for task in (2, 3))
    done = cc_json("tasks", "rollback", 2, "--project", shop.path)
    assert (done["undone"], len(shop.status())) == ([3], 2)
    assert (shop.path / "model.onnx").read_bytes() == second
    (shop.path / "undone" / "1" / "3").rename(shop.path / "tasks" / "3")
    assert shop.export(tmp_path / "again.onnx").read_bytes() == third
    shop.roll_back(2)
    assert shop.run(write_photos(tmp_path / "better", ["sun"])).tasks == [3]


def test_the_papers_strategies_refuse_a_change_and_lose_nothing(copy):
    copy.train(strategy="finetune-cbm")
    before = snapshot(copy.path)
    with pytest.raises(CcbmError, match="Only anchored"):
        copy.retire_classes(["sun"])
    assert snapshot(copy.path) == before


def test_a_moved_project_goes_on_as_a_copy_does(copy, tmp_path):
    moved = Project(shutil.copytree(copy.path, tmp_path / "first").rename(tmp_path / "somewhere else"))
    shutil.rmtree(moved.path / "cache")
    copy.train_task(3)
    expected = copy._store.model(3).weights
    shutil.rmtree(copy.path)
    moved.train_task(3)
    assert moved._store.model(3).weights == expected
