"""The papers' strategies in a project."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from ccbm import CcbmError, Predictor, Project
from ccbm.cbm.evaluation.diff import class_weights
from ccbm.cbm.strategies import strategies
from ccbm.settings import Settings
from ccbm.store.store import Store
from tests.support.commands import cc, cc_json, cc_process
from tests.support.onnx_checks import assert_adds_up, metadata, open_plain, run, trained_model
from tests.support.photos import COLOURS, LOOKS, snapshot, write_photos
from tests.support.tiny import hurry

LONG = "a phrase far too long for the filter on length"


@pytest.fixture(scope="module")
def ready(new_project, tmp_path_factory):
    """Two tasks with concepts. Every class has "even light", so that it is a repeat in task 2."""
    root = tmp_path_factory.mktemp("ready")
    hurry(new_project(root).path)
    concepts = {name: ["even light", f"{name[::-1]} <b>&$x$", f"{name[::-1]} {LONG}"] for name in COLOURS}
    (root / "concepts.json").write_text(json.dumps(concepts))
    project = Project(root)
    project.add_tasks(write_photos(root / "train"), write_photos(root / "test", count=3), increment=3)
    project.build_concepts(file=root / "concepts.json")
    return root


@pytest.fixture
def copy(ready, tmp_path):
    return Project(shutil.copytree(ready, tmp_path / "copy"))


def delete_photos_of_task_1(project):
    shutil.rmtree(project.path / "cache")
    for name in project.status()[0].classes:
        for split in ("train", "test"):
            shutil.rmtree(project.path / split / name)


@pytest.mark.parametrize("name", [name for name in strategies(Settings()) if name != "anchored"])
def test_each_goes_on_from_disk_exports_and_is_reported(copy, name):
    copy.train_task(1, strategy=name)
    if name != "lf-cbm":
        delete_photos_of_task_1(copy)
    assert Project(copy.path).train_task(2).strategy == name

    path, held_out = copy.export(copy.path / "model.onnx"), copy._store.held_out(2)[0]
    session = open_plain(copy.export(copy.path / "head.onnx", head_only=True))
    outputs = run(session, held_out.features)
    assert_adds_up(outputs)
    assert 100 * (outputs["label"] == 3 + held_out.labels).mean() == pytest.approx(copy.evaluate().matrix[1][1])
    assert metadata(session)["classes"] == list(COLOURS)
    cc_json("report", path, copy.path / "test", "-o", copy.path / "report.html")
    assert f"Strategy</th><td>{name}<" in (copy.path / "report.html").read_text()


@pytest.mark.parametrize("name", ["cc-cbm-der", "lg-cbm"])
def test_a_new_process_learns_what_this_one_would(copy, name, tmp_path):
    copy.train_task(1, strategy=name)
    other = shutil.copytree(copy.path, tmp_path / "other")
    cc_process("cbm", "train-task", 2, "--project", other)
    copy.train_task(2)
    assert Project(other)._store.model(2).weights == copy._store.model(2).weights


def test_lf_cbm_says_that_it_needs_the_old_photos(copy):
    copy.train_task(1, strategy="lf-cbm")
    delete_photos_of_task_1(copy)
    with pytest.raises(CcbmError, match="learns task 2 from the images of tasks 1 to 2"):
        copy.train_task(2)


def test_lg_cbm_selects_from_what_the_filters_dropped_and_as_many_as_asked(copy):
    copy.train(strategy="lg-cbm")
    assert sum(LONG in text for text in trained_model(copy, 2).bottleneck.concepts) == 6
    assert [summary.new_concepts for summary in copy.train(strategy="lg-cbm-base", concepts_per_class=2)] == [6, 6]


def test_strategies_do_not_mix_and_a_change_learns_everything_again(copy):
    copy.train_task(1, strategy="cc-cbm")
    with pytest.raises(CcbmError, match="cc cbm train --strategy anchored"):
        copy.train_task(2, strategy="anchored")
    result = cc("cbm", "train", "--strategy", "finetune-cbm", "--project", copy.path)
    assert "Every task is learned again" in result.err
    assert [copy._store.model(task).strategy for task in (1, 2)] == ["finetune-cbm"] * 2

    delete_photos_of_task_1(copy)
    before = snapshot(copy.path)
    for wrong, message in (("cc-cbm", "images are gone"), ("cc_cbm", "Did you mean 'cc-cbm'")):
        with pytest.raises(CcbmError, match=message):
            copy.train(strategy=wrong)
    assert snapshot(copy.path) == before


def test_negative_evidence_reads_not_and_an_override_sets_every_copy(copy):
    copy.train(strategy="cc-cbm")
    model, features = (
        Predictor(copy.export(copy.path / "head.onnx", head_only=True)),
        copy._store.held_out(2)[0].features,
    )
    negated = [reason for found in model.predict_embeddings(features, top=99) for reason in found.concepts]
    negated = [reason for reason in negated if reason.name.startswith("NOT ")]
    assert negated
    assert all(reason.contribution > 0 and reason.name[4:] in model.concepts for reason in negated)

    repeated = next(text for text in model.concepts if model.concepts.count(text) == 2)
    (found,) = model.predict_embeddings(features[:1], top=99, overrides={repeated: 7})
    assert [reason.score for reason in found.concepts if reason.name == repeated] == [7, 7]
    assert set(copy.audit().baselines) == {"zero_shot", "linear_probe"}


def test_a_ban_takes_a_weight_out_for_good_until_it_is_lifted(copy):
    copy.train_task(1, strategy="cc-cbm")
    before = trained_model(copy, 1)
    foreign = before.bottleneck.concepts[np.flatnonzero(~before.head.owned[0])[0]]
    copy.ban_concept(foreign, "cherry")
    copy.train_task(2)
    weights = class_weights(trained_model(copy, 2))
    assert foreign not in weights["cherry"]
    assert foreign in weights["fern"]
    assert copy.add_concept(foreign, "cherry").task == 3
    assert foreign in class_weights(trained_model(copy, 3))["cherry"]
    assert copy.ban_concept(foreign, "cherry").task == 4
    assert class_weights(trained_model(copy, 4)) == weights

    stored = snapshot(copy.path)
    with pytest.raises(CcbmError, match="Only the strategy anchored"):
        copy.add_concept("a thin stalk", "cherry")
    assert snapshot(copy.path) == stored


def test_the_sankey_diagram_names_the_heaviest_concepts_of_each_task(copy, tmp_path):
    copy.train(strategy="cc-cbm")
    path = cc_json("cbm", "sankey", "CHERRY", "--top", 99, "-o", tmp_path / "a.svg", "--project", copy.path)["path"]
    texts = " ".join(" ".join(ElementTree.parse(path).getroot().itertext()).split())
    for task in (1, 2):
        assert f"After task {task} (cc-cbm)" in texts
        heavy = {text: w for text, w in class_weights(trained_model(copy, task))["cherry"].items() if abs(w) > 0.05}
        assert heavy
        assert all(f"{'NOT ' * (w < 0)}{text} {abs(w):.3f}" in texts for text, w in heavy.items())
    assert copy.sankey("sun", tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    for arguments, message in {
        ("sun", tmp_path / "b.svg", (1, 2)): "came with task 2",
        ("sun", tmp_path / "b.svg", (3,)): "no task 3",
        ("son", tmp_path / "b.svg"): "Did you mean 'sun'",
        ("sun", tmp_path / "b.txt"): "ends in .svg",
    }.items():
        with pytest.raises(CcbmError, match=message):
            copy.sankey(*arguments)


def test_the_sankey_diagram_says_not_of_a_negative_weight(copy, tmp_path, monkeypatch):
    copy.train_task(1, strategy="cc-cbm")
    stored = Store.checkpoint

    def negated(*arguments):
        checkpoint = stored(*arguments)
        head = replace(checkpoint.model.head, weights=-checkpoint.model.head.weights)
        return replace(checkpoint, model=replace(checkpoint.model, head=head))

    monkeypatch.setattr(Store, "checkpoint", negated)
    text, weight = min(class_weights(trained_model(copy, 1))["cherry"].items(), key=lambda pair: pair[1])
    drawn = ElementTree.parse(copy.sankey("cherry", tmp_path / "a.svg", top=99)).getroot()
    assert f"NOT {text} {-weight:.3f}" in " ".join(" ".join(drawn.itertext()).split())


def test_tasks_of_one_photo_go_all_the_way(project, tmp_path):
    hurry(project.path)
    project = Project(project.path)
    project.add_tasks(write_photos(tmp_path / "photos", ["sun", "lake"], count=1), increment=1)
    project.build_concepts(concepts=LOOKS, exact=True)
    for name in ("cc-cbm-gem", "cc-cbm-sparse", "lf-cbm", "lg-cbm"):
        project.train(strategy=name)
        for task in (1, 2):
            assert len(Predictor(project.export(tmp_path / "a.onnx", task)).classes) == task
        project.sankey("lake", tmp_path / "a.svg")
    summaries = project.controller.train(
        strategy="gem", network="test_resnet", pretrained=False, image_size=32, epochs=1
    )
    assert [(summary.classes, summary.accuracy) for summary in summaries] == [(1, None), (2, None)]
