import json
import shutil

import pytest

from ccbm import CcbmError, Predictor, Project
from ccbm.cbm.evaluation.diff import class_weights
from tests.support.commands import cc, cc_json
from tests.support.onnx_checks import trained_model
from tests.support.photos import LOOKS, snapshot, write_photos


@pytest.fixture
def bare(trained, tmp_path):
    """The trained project, without any photo or cache."""
    return Project(
        shutil.copytree(trained.path, tmp_path / "copy", ignore=shutil.ignore_patterns("train", "test", "cache"))
    )


def weights(project, task=None):
    return class_weights(trained_model(project, task or len(project.status())))


def learn_gold(project, tmp_path, concepts):
    (write_photos(tmp_path / "new", ["sun"]) / "sun").rename(tmp_path / "new" / "gold")
    (tmp_path / "gold.json").write_text(json.dumps({"gold": concepts}))
    settings = project.path / "ccbm.toml"
    settings.write_text(settings.read_text().replace("activation_quantile = 0.25", "activation_quantile = 0"))
    Project(project.path).run(tmp_path / "new", file=tmp_path / "gold.json")


def test_a_ban_holds_now_and_for_a_later_class_that_proposes_it_again(bare, tmp_path):
    concept = next(iter(weights(bare)["cherry"]))
    result = cc("concepts", "ban", concept.upper(), "--project", bare.path)
    assert f"lost {concept!r}" in result.out
    assert "Every shared concept scores the same" in result.out
    assert not any(concept in own for own in weights(bare).values())
    assert [task.model for task in bare.status()] == ["ready"] * 4
    assert concept in [c["text"] for c in cc_json("concepts", "list", "--dropped", "--project", bare.path)]

    learn_gold(bare, tmp_path, [concept])
    assert not any(concept in own for own in weights(bare, 5).values())
    assert bare.concepts(5).concepts[0].reason == f"banned as {concept!r}"
    assert Predictor(bare.path / "model.onnx").metadata.provenance.edits == [f"banned {concept!r}"]


def test_an_added_concept_is_used_now_and_survives_pruning_in_later_tasks(bare, tmp_path):
    before = trained_model(bare, 3).bottleneck
    change = bare.add_concept("a stone inside", "Cherry").change
    assert (change.concepts_added, change.rows_changed) == (["a stone inside"], [])
    assert trained_model(bare, 4).bottleneck.concepts == [*before.concepts, "a stone inside"]
    assert [name for name, own in weights(bare).items() if "a stone inside" in own] == ["cherry"]
    assert [(task, c.owners) for task, c in bare.list_concepts() if c.source == "edit"] == [(1, ["cherry"])]

    learn_gold(bare, tmp_path, ["metal"])
    bare.train_task(5, concepts_per_class=1)
    assert list(weights(bare, 5)["cherry"]) == ["a stone inside"]


def test_a_ban_for_one_class_spares_the_others_and_adding_lifts_it(bare):
    concept = next(iter(weights(bare)["lake"]))
    bare.add_concept(concept, "fern")
    bare.ban_concept(concept, "lake")
    assert (concept in weights(bare)["lake"], concept in weights(bare)["fern"]) == (False, True)
    bare.add_concept(concept, "lake")
    assert concept in weights(bare)["lake"]


def test_an_edit_is_a_task_that_can_be_compared_rolled_back_and_redone(bare):
    concept = next(iter(weights(bare)["lake"]))
    earlier = snapshot(bare.path / "tasks")
    summary = bare.ban_concept(concept, "lake")
    assert (summary.task, summary.change) == (4, bare.diff(3, 4))
    assert bare.status()[3].change == summary.edit == summary.change.edits[0]
    assert earlier.items() <= snapshot(bare.path / "tasks").items()
    assert (bare.ban_concept(concept, "lake").task, len(bare.status())) == (4, 4)

    def served():
        return Predictor(bare.path / "model.onnx").metadata.provenance.edits

    bare.roll_back(3)
    assert (concept in weights(bare)["lake"], served()) == (True, [])
    assert any("lake" in listed.owners for _, listed in bare.list_concepts() if listed.text == concept and listed.kept)
    bare.redo()
    assert (concept in weights(bare)["lake"], served()) == (False, [summary.edit])


def test_an_edit_joins_a_task_that_waits_and_goes_with_it(bare, tmp_path, caplog):
    concept = next(iter(weights(bare)["lake"]))
    photos = write_photos(tmp_path / "more", ["lake"])
    bare.add_task(photos)
    assert "Next: cc cbm train" in cc("concepts", "ban", concept, "--project", bare.path).out
    bare.remove_task(4)
    assert f"These edits came with task 4, and go with it: banned {concept!r}" in caplog.text
    bare.add_task(photos)
    assert bare.ban_concept(concept).task is None
    bare.roll_back(3)
    assert f"waited with a task that was not learned, and go with it: banned {concept!r}" in caplog.text
    bare.redo()
    assert [summary.task for summary in bare.train()] == [4]
    assert (concept in weights(bare, 3)["lake"], concept in weights(bare, 4)["lake"]) == (True, False)


@pytest.mark.parametrize("strategy", ["anchored", "lf-cbm", "cc-cbm"])
def test_every_kind_of_learner_goes_through_a_ban_when_all_is_learned_again(copy, strategy, tmp_path):
    concept = next(iter(weights(copy)["lake"]))
    copy.ban_concept(concept)
    copy.add_task(write_photos(tmp_path / "more", ["lake"]))
    copy.train_task(1, strategy=strategy, concepts_per_class=4)
    copy.train()
    assert [task.model for task in copy.status()] == ["ready"] * 5
    assert not any(concept in own for task in (4, 5) for own in weights(copy, task).values())
    assert copy.diff(3, 4).edits == [f"banned {concept!r}"]


def test_a_paper_refuses_an_added_concept_before_it_replaces_any_model(copy):
    copy.add_concept("warm glow", "sun")
    before = snapshot(copy.path)
    with pytest.raises(CcbmError, match="'warm glow' was added to sun after its task"):
        copy.train(strategy="cc-cbm")
    assert snapshot(copy.path) == before
    copy.build_concepts(3, concepts=LOOKS | {"sun": [*LOOKS["sun"], "warm glow"]}, exact=True)
    copy.train(strategy="cc-cbm")
    assert "warm glow" in weights(copy)["sun"]


def test_a_paper_repeats_a_concept_that_was_added_in_time_and_a_lifted_ban(project, tmp_path):
    project.add_tasks(write_photos(tmp_path / "photos", ["lake", "sun"]), increment=1)
    project.build_concepts(concepts=LOOKS, exact=True)
    project.add_concept("warm glow", "sun")
    project.train()
    project.train(strategy="cc-cbm")
    project.ban_concept("calm water", "sun")
    project.add_concept("calm water", "sun")
    project.train(strategy="finetune-cbm")
    assert {"warm glow", "calm water"} <= weights(project)["sun"].keys()


def test_an_edit_before_training_is_obeyed_by_it(project, tmp_path):
    project.add_task(write_photos(tmp_path / "photos", ["sun", "lake"]))
    assert project.add_concept("warm glow", "sun").change is None
    project.build_concepts()
    project.train()
    assert "warm glow" in weights(project, 1)["sun"]


def test_a_concept_can_be_added_with_a_separate_backbone_and_no_photos(new_project, models, tmp_path):
    project = new_project(tmp_path / "project", backbone=str(models.backbone))
    project.add_task(write_photos(tmp_path / "photos"))
    project.build_concepts()
    project.train()
    shutil.rmtree(tmp_path / "photos")
    shutil.rmtree(project.path / "cache")
    project.add_concept("warm glow", "sun")
    assert next(c for c in project.audit(quick=True).concepts if c.concept == "warm glow").fidelity > 0.8


def test_edits_that_cannot_be_made_change_nothing(bare):
    last = next(c.text for _, c in bare.list_concepts() if c.kept)
    before = snapshot(bare.path)
    for edit, message in [
        (lambda: bare.ban_concept(f"{last}x"), "Did you mean"),
        (lambda: bare.add_concept("warm glow", "sunn"), "Did you mean 'sun'"),
        (lambda: bare.add_concept("a cherry", "sun"), "is a class name"),
        (lambda: bare.add_concept(" - ", "sun"), "a few words"),
    ]:
        with pytest.raises(CcbmError, match=message):
            edit()
    assert snapshot(bare.path) == before


def test_diff_shows_what_two_tasks_brought(bare):
    change = cc_json("cbm", "diff", 1, 3, "--project", bare.path)
    first, last = (trained_model(bare, task).bottleneck.concepts for task in (1, 3))
    assert change["classes_added"] == ["lake", "plum", "snow", "sun"]
    assert change["concepts_added"] == last[len(first) :]
    assert change["rows_changed"] == change["concepts_removed"] == []
    assert change["accuracy"] == [[bare.evaluate().matrix[row][0] for row in (0, 2)]]
    for own in change["classes_changed"]:
        for text, pair in own["reweighted"].items():
            assert pair == [weights(bare, task)[own["name"]][text] for task in (1, 3)]
    assert len(change["classes_changed"]) == 2
    assert "Classes removed (4)" in cc("cbm", "diff", 3, 1, "--project", bare.path).out


def test_two_lines_of_learning_give_a_phrase_the_same_row(trained, tmp_path):
    project = Project(shutil.copytree(trained.path, tmp_path / "copy"))
    project.train_task(1, concepts_per_class=2)
    change = project.diff(1, 2)
    assert (change.rows_changed, change.concepts_renewed) == ([], [])
    project.train(strategy="finetune-cbm")
    assert project.diff(1, 2).rows_changed
