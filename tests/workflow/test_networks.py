"""Whole networks in a project."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

from ccbm import CcbmError, Project
from ccbm.controller.strategies import NETWORK_STRATEGIES
from ccbm.workflow.networks import load_network
from tests.support.commands import cc, cc_json, cc_process
from tests.support.onnx_checks import metadata, open_plain, run
from tests.support.photos import COLOURS, LOOKS, snapshot, write_parquet, write_photos


@pytest.fixture(scope="module")
def first_trained(new_project, models, tmp_path_factory):
    """Two tasks, of which the first has its network. The threshold is low enough for a random encoder."""
    root = tmp_path_factory.mktemp("networks")
    settings = new_project(root).path / "ccbm.toml"
    settings.write_text(settings.read_text().replace("tau = 0.2", "tau = 0.2\nthreshold = 0.05"))
    (root / "concepts.json").write_text(json.dumps({name: [f"<b>{name[::-1]}"] for name in COLOURS}))
    project = Project(root)
    project.add_tasks(write_photos(root / "train", count=8), write_photos(root / "test", count=4), increment=3)
    project.build_concepts(file=root / "concepts.json")
    project.controller.train_task(1, network=str(models.backbone), epochs=30)
    return root


@pytest.fixture
def copy(first_trained, tmp_path):
    return Project(shutil.copytree(first_trained, tmp_path / "copy"))


@pytest.mark.slow
def test_task_2_is_trained_in_a_new_process_without_the_old_photos_then_reported_and_exported(copy, tmp_path):
    shutil.rmtree(copy.path / "cache")
    for name in copy.status()[0].classes:
        for split in ("train", "test"):
            shutil.rmtree(copy.path / split / name)
    assert copy.build_cache().tasks == [2]
    summary, _ = cc_process("controller", "train-task", 2, "--epochs", 3, "--project", copy.path)
    assert (summary["strategy"], summary["classes"]) == ("freeze-all", 6)
    evaluation = cc_json("controller", "eval", "--project", copy.path)
    assert evaluation["matrix"][0][0] > 90
    assert evaluation["last_accuracy"] == summary["accuracy"]
    first, second = (copy._store.network_state(task, copy._store.network(task)) for task in (1, 2))
    assert all((second.frozen[name] >= units).all() for name, units in first.frozen.items())

    report = cc_json("controller", "report", "-o", tmp_path / "r.html", "--project", copy.path)
    named = [unit["concepts"] for unit in report["units"] if unit["concepts"][0]]
    assert report["named"][0] == len(named) > 0
    assert report["retention"] == [None, sum(old == new for old, new in named) / len(named)]
    count, total = report["frozen"][0]["layers"]["layer4.0.conv2"]
    assert (count, total) == (len(report["frozen"][0]["units"]), 96)
    assert f"{count} of 96" in (tmp_path / "r.html").read_text()
    assert "share that keep it" in cc("controller", "report", "--project", copy.path).out

    path = cc_json("controller", "export", "-o", tmp_path / "n.onnx", "--project", copy.path)["path"]
    session, held_out = open_plain(path), copy._store.held_out_images(2)
    outputs, network = run(session, held_out.pixels), load_network(copy._history().task(2))[0]
    np.testing.assert_allclose(outputs["logits"], network.logits(held_out.pixels), atol=1e-3)
    assert metadata(session)["classes"] == list(COLOURS)
    assert metadata(session)["units"] == copy.controller.dissect().names
    assert outputs["unit_activations"].shape == (12, len(metadata(session)["units"]))
    assert "is a whole network" in cc("predict", path, copy.path / "test").err


@pytest.mark.parametrize("name", NETWORK_STRATEGIES)
def test_each_strategy_trains_from_scratch_and_goes_on_from_disk(copy, name):
    flags = ["--strategy", name, "--network", "test_resnet", "--from-scratch", "--epochs", 1, "--image-size", 16]
    summaries = cc_json("controller", "train", *flags, "--project", copy.path)
    assert [(summary["strategy"], summary["classes"]) for summary in summaries] == [(name, 3), (name, 6)]
    assert (summaries[1]["frozen_share"] is not None) == name.startswith("freeze")
    assert cc_json("controller", "train", *flags, "--project", copy.path) == []


def test_the_same_data_gives_the_same_network_and_a_change_makes_later_ones_stale(copy, models):
    before = copy._store.network(1).weights
    copy.controller.train_task(2, epochs=1)
    copy.controller.train_task(1, network=str(models.backbone), epochs=30)
    assert copy._store.network(1).weights == before
    copy.controller.train_task(1, network=str(models.backbone), epochs=1)
    assert [status.network for status in copy.status()] == ["ready", "stale"]
    assert "stale" in cc("status", "--project", copy.path).out
    copy.controller.train_task(1, network=str(models.backbone), epochs=1, image_size=16)
    with pytest.raises(CcbmError, match="another image size"):
        copy.controller.dissect()
    assert [summary.task for summary in copy.controller.train()] == [2]


def test_mistakes_change_nothing(copy, tmp_path):
    before = snapshot(copy.path)
    for arguments, message in {
        ("train-task", 2, "--strategy", "ewc"): "networks have strategy freeze-all",
        ("train-task", 2, "--strategy", "freeze_all"): "Did you mean 'freeze-all'",
        ("train-task", 2, "--epochs", 0): "--epochs 0",
        ("train-task", 2, "--probe", tmp_path / "none"): "holds no images",
        ("train-task", 3): "no task 3",
        ("train", "--network", "test_convnext", "--from-scratch"): "cannot follow",
        ("eval", "--task", 2): "cc controller train-task 2",
        ("export", "-o", tmp_path / "a.txt"): "must end in .onnx",
        ("dissect", "--layer", "layer5"): "Did you mean 'layer",
        ("dissect", "--task", 1, "--network", "resnet18"): "Name either",
        ("dissect", "--probe", copy.path / "test" / "sun"): "takes 10 images or more",
    }.items():
        result = cc("controller", *arguments, "--project", copy.path)
        assert (result.status, message in result.err) == (2, True), result.err
    with pytest.raises(CcbmError, match="Task 1 is learned"):
        copy.remove_task(1)
    (copy.path / "train" / "sun" / "0.png").rename(tmp_path / "0.png")
    with pytest.raises(CcbmError, match="needs images, and 1 are gone"):
        copy.controller.train_task(2)
    (tmp_path / "0.png").rename(copy.path / "train" / "sun" / "0.png")
    assert snapshot(copy.path) == before


def test_dissection_outside_a_project_with_the_users_own_weights(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = load_file(models.backbone / "model.safetensors") | {"fc.weight": torch.zeros(7, 96)}
    torch.save(weights, "own.pt")
    (tmp_path / "list.txt").write_text("<script>red\ngreen\nblue\n")
    probe = write_photos(tmp_path / "photos")
    (probe / "broken.jpg").write_bytes(b"")
    flags = [
        "controller",
        "dissect",
        "--from",
        "list.txt",
        "--encoder",
        models.clip,
        "--layer",
        "layer3",
        "--image-size",
        32,
    ]
    found = cc_json(*flags, "--network", models.backbone, "--probe", probe)
    assert (found["probe_images"], found["concepts"], len(found["units"])) == (36, 3, 192)
    page = (tmp_path / "units.html").read_text()
    assert page.count("<article>") == 192
    assert "&lt;script&gt;red" in page
    assert "<script>" not in page
    assert set(re.findall(r'class="(i\d+)"', page)) == set(
        re.findall(r"\.(i\d+) \{ background-image: url\(data:", page)
    )

    (probe / "broken.jpg").unlink()
    own = cc_json(
        *flags,
        "--network",
        "test_resnet",
        "--weights",
        "own.pt",
        "--probe",
        write_parquet(probe, tmp_path / "p.parquet"),
    )
    assert [unit["images"] == [] for unit in own["units"]].count(False) > 40
    torch.save(timm.create_model("test_resnet").layer1.state_dict(), "part.pt")
    assert "does not fit" in cc(*flags, "--network", "test_resnet", "--weights", "part.pt", "--probe", probe).err
    assert not (tmp_path / "ccbm.toml").exists()


def test_a_network_passes_through_an_edit_and_goes_on(project, models, tmp_path):
    project.configure(controller={"network": str(models.backbone), "epochs": 1, "threshold": 0.05})
    project.add_task(write_photos(tmp_path / "a", ["sun", "lake"], 8), write_photos(tmp_path / "b", ["sun", "lake"], 8))
    project.build_concepts(concepts=LOOKS, exact=True)
    project.train()
    assert project.ban_concept("long rays").task == 2
    project.add_task(write_photos(tmp_path / "c", ["fern", "sun"], 8))
    project.build_concepts(concepts=LOOKS, exact=True)
    first, passed, last = project.controller.train()
    assert (passed.accuracy, passed.frozen_share, last.classes) == (first.accuracy, first.frozen_share, 3)
    assert project._store.network(2).weights == project._store.network(1).weights
    assert [task.network for task in project.status()] == ["ready"] * 3
    assert project.controller.evaluate().images[:2] == [16, 0]
    assert project.controller.report().retention[1] is None
