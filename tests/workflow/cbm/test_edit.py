import json
import shutil

import pytest

from ccbm import CcbmError, Predictor, Project
from ccbm.cbm.evaluation.diff import class_weights
from tests.support.commands import cc, cc_json
from tests.support.onnx_checks import trained_model
from tests.support.photos import snapshot, write_photos


@pytest.fixture
def bare(trained, tmp_path):
    """The trained project, without any photo or cache."""
    return Project(
        shutil.copytree(trained.path, tmp_path / "copy", ignore=shutil.ignore_patterns("train", "test", "cache"))
    )


def weights(project, task=3):
    return class_weights(trained_model(project, task))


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
    assert [task.model for task in bare.status()] == ["ready"] * 3
    assert concept in [c["text"] for c in cc_json("concepts", "list", "--dropped", "--project", bare.path)]

    learn_gold(bare, tmp_path, [concept])
    assert not any(concept in own for own in weights(bare, 4).values())
    assert bare.concepts(4).concepts[0].reason == f"banned as {concept!r}"
    assert Predictor(bare.path / "model.onnx").metadata.provenance.edits == [f"banned {concept!r}"]


def test_an_added_concept_is_used_now_and_survives_pruning_in_later_tasks(bare, tmp_path):
    before = trained_model(bare, 3).bottleneck
    change = bare.add_concept("a stone inside", "Cherry").change
    assert (change.concepts_added, change.rows_changed) == (["a stone inside"], [])
    assert trained_model(bare, 3).bottleneck.concepts == [*before.concepts, "a stone inside"]
    assert [name for name, own in weights(bare).items() if "a stone inside" in own] == ["cherry"]
    assert [(task, c.owners) for task, c in bare.list_concepts() if c.source == "edit"] == [(1, ["cherry"])]

    learn_gold(bare, tmp_path, ["metal"])
    bare.train_task(4, concepts_per_class=1)
    assert list(weights(bare, 4)["cherry"]) == ["a stone inside"]


def test_a_ban_for_one_class_spares_the_others_and_adding_lifts_it(bare):
    concept = next(iter(weights(bare)["lake"]))
    bare.add_concept(concept, "fern")
    bare.ban_concept(concept, "lake")
    assert (concept in weights(bare)["lake"], concept in weights(bare)["fern"]) == (False, True)
    bare.add_concept(concept, "lake")
    assert concept in weights(bare)["lake"]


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
