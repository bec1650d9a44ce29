"""Classes that come by name, before any photo."""

import numpy as np
import pytest

from ccbm import CcbmError, LanguageModel, Predictor
from tests.support.commands import cc, cc_json
from tests.support.photos import photo, snapshot, write_photos


def head(project):
    return Predictor(project.export(project.path / "head.onnx", head_only=True))


def memory(project):
    task = project.status()[-1].task
    return project._store.checkpoint(task, project._store.model(task)).memory


def unseen(project):
    return [status.name for status in project.list_classes() if status.without_photos]


def test_outputs_say_which_classes_have_no_photo_until_photos_come(copy, tmp_path):
    where = ("--project", copy.path)
    assert cc_json("classes", "add", "Lime", " blue  berry", *where)["task"] == 4
    assert "Lime" in cc("classes", "list", *where).out.partition("no photos")[0]
    assert cc_json("status", *where)["classes_without_photos"] == unseen(copy) == ["Lime", "blue berry"]
    assert "known by name alone: Lime, blue berry" in copy.card()
    model = head(copy)
    assert model.metadata.classes_without_photos == ["Lime", "blue berry"]
    assert not any(model.metadata.class_concepts[name] for name in unseen(copy))  # A random encoder knows no kind.
    assert copy.evaluate().last_accuracy == copy.audit(quick=True).accuracy

    (tmp_path / "april" / "lime").mkdir(parents=True)
    photo("fern", "lime").point(lambda value: 255 - value).save(tmp_path / "april" / "lime" / "1.png")
    assert copy.run(tmp_path / "april").tasks == [5]
    assert unseen(copy) == ["blue berry"]
    assert memory(copy).counts.tolist()[6:] == [1, 0]
    assert np.linalg.norm(memory(copy).means[6]) == pytest.approx(1, abs=1e-3)  # The photo's, without the guess.
    prediction = Predictor(copy.path / "model.onnx").predict(tmp_path / "april" / "lime" / "1.png")
    assert (prediction.label, prediction.without_photos) == ("Lime", False)
    copy.roll_back(4)
    assert unseen(copy) == ["Lime", "blue berry"]


@pytest.mark.parametrize("names", [["cherry"], ["cherry", "fern"]])
def test_a_project_can_start_from_names_alone(project, names, tmp_path):
    assert project.add_classes(names) == 1
    path = project.export(tmp_path / "model.onnx")
    photo("cherry", "new").save(tmp_path / "one.png")
    prediction = Predictor(path).predict(tmp_path / "one.png")
    assert prediction.label in names
    assert (prediction.without_photos, prediction.unknown) == (True, False)
    assert "has seen no photo of this class" in cc("predict", path, tmp_path / "one.png").out
    project.run(write_photos(tmp_path / "train", ["cherry", "fern", "lake"]))
    assert (unseen(project), project.evaluate().last_accuracy) == ([], 100)


def test_classes_without_photos_can_be_merged_retired_and_restored(copy):
    freedom = memory(copy).degrees_of_freedom
    copy.add_classes(["lime", "kiwi", "pear"])
    copy.merge_classes(["lime", "kiwi"], "green fruit")
    copy.retire_classes(["pear"])
    assert unseen(copy) == ["green fruit"]
    copy.restore_classes(["pear"])
    copy.merge_classes(["green fruit"], "fern")
    assert (unseen(copy), memory(copy).degrees_of_freedom) == (["pear"], freedom)
    assert np.isfinite(memory(copy).means).all()
    assert copy.audit().baselines["linear_probe"].accuracy > 0


def test_a_separate_backbone_needs_some_photos_first(new_project, models, tmp_path):
    project = new_project(tmp_path / "project", backbone=str(models.backbone))
    with pytest.raises(CcbmError, match="learns what words mean from photos"):
        project.add_classes(["lime"])
    project.run(write_photos(tmp_path / "train", ["cherry", "fern"]))
    project.add_classes(["lime"])
    assert head(project).metadata.classes_without_photos == ["lime"]


def test_bad_names_and_sources_change_nothing(copy, chat, tmp_path):
    (tmp_path / "empty.json").write_text("{")
    before = snapshot(copy.path / "tasks")
    for names, options, message in [
        ("lime", {}, "a list"),
        ([], {}, "a list"),
        (["Lime", "lime"], {}, "differ only in case"),
        (["lime", " "], {}, "in words"),
        (["lime", "Cherry"], {}, "stands for the class cherry"),
        (["x" * 5000], {}, "limit"),
        (["lime"], {"file": tmp_path / "empty.json"}, "empty.json"),
        (["lime"], {"llm": LanguageModel("m", base_url=chat.url, show_photos=True)}, "no photo to show"),
    ]:
        with pytest.raises(CcbmError, match=message):
            copy.add_classes(names, **options)
    assert snapshot(copy.path / "tasks") == before


def test_an_interrupted_call_is_finished_by_the_next(copy, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ccbm.workflow.transaction.learn_task", interrupt)
        with pytest.raises(KeyboardInterrupt):
            copy.add_classes(["lime"])
    assert copy.add_classes(["lime"]) == 4
    assert [status.model for status in copy.status()] == ["ready"] * 4
