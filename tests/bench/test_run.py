import json
import shutil
import statistics
from pathlib import Path

import pytest

from ccbm import Project
from tests.support.commands import cc, cc_json
from tests.support.photos import LOOKS, snapshot, write_photos
from tests.support.tiny import HURRIED


@pytest.fixture(scope="module")
def inputs(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    (root / "settings.toml").write_text(f'[concepts]\nsentence_model = "{models.sentences}"\n{HURRIED}')
    data = [write_photos(root / "train", count=10), "--test", write_photos(root / "test", count=3)]
    return ["bench", *data, "--encoder", models.clip, "--settings", root / "settings.toml"]


@pytest.fixture(scope="module")
def command(inputs, tmp_path_factory):
    concepts = tmp_path_factory.mktemp("concepts") / "looks.json"
    concepts.write_text(json.dumps(LOOKS))
    runs = ["--tasks", 3, "--strategies", "finetune-cbm,lg-cbm", "--seeds", 1, 2, "--jobs", 2]
    return [*inputs, "--from", concepts, "--exact", *runs]


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    return folder, cc_json(*command, "-o", folder)


def test_it_reports_each_run_and_the_mean_and_spread(finished):
    folder, results = finished
    assert json.loads((folder / "results.json").read_text())["strategies"] == results["strategies"]
    assert results["classes_per_task"] == [2, 2, 2]
    assert list(results["strategies"]) == ["finetune-cbm", "lg-cbm"]
    for name, own in results["strategies"].items():
        for run in own["runs"]:
            project = Project(folder / f"seed-{run['seed']}" / name)
            assert run["matrix"] == project.evaluate().matrix
            assert sum(run["concepts_added"]) == len(project._history().task(3).model_concepts())
        for figure in ("last_accuracy", "average_forgetting", "learning_accuracy", "seconds", "peak_megabytes"):
            values = [run[figure] for run in own["runs"]]
            assert (own["mean"][figure], own["std"][figure]) == (statistics.fmean(values), statistics.stdev(values))
        assert own["mean"]["matrix"][2][0] == statistics.fmean(run["matrix"][2][0] for run in own["runs"])
        assert min(own["mean"]["seconds"], own["mean"]["peak_megabytes"], own["mean"]["stored_megabytes"]) > 0
        assert f">{name}</text>" in (folder / "curves.svg").read_text()
        assert f"| {name} | 2 | {own['mean']['last_accuracy']:.1f} ± " in (folder / "results.md").read_text()


def test_seeds_order_the_classes_and_all_runs_share_one_cache(finished):
    folder, _ = finished
    orders = {
        (seed, name): [task.classes for task in Project(folder / f"seed-{seed}" / name).status()]
        for seed in (1, 2)
        for name in ("finetune-cbm", "lg-cbm")
    }
    assert orders[1, "finetune-cbm"] == orders[1, "lg-cbm"] != orders[2, "lg-cbm"]
    assert list(folder.rglob("cache")) == [folder / "cache"]


@pytest.mark.slow
def test_it_goes_on_from_the_task_where_it_stopped(finished, command, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "again")
    stopped = folder / "seed-2" / "finetune-cbm"
    record = json.loads((stopped / "run.json").read_text())
    (stopped / "run.json").write_text(json.dumps({"tasks": record["tasks"][:2]}))
    (stopped / "tasks" / "3" / "model.json").unlink()
    written = {path: path.stat().st_mtime_ns for path in folder.rglob("model.json")}

    result = cc(*command, "-o", folder)
    assert result.status == 0, result.err
    assert "average forgetting" in result.out
    assert {path: path.stat().st_mtime_ns for path in written} == written
    again = json.loads((stopped / "run.json").read_text())
    assert (again["tasks"][:2], again["evaluation"]) == (record["tasks"][:2], record["evaluation"])


def test_a_run_that_fails_is_named_and_costs_no_other(finished, command, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "again")
    broken = folder / "seed-1" / "lg-cbm"
    record = json.loads((broken / "run.json").read_text())
    (broken / "run.json").write_text(json.dumps({"tasks": record["tasks"][:2]}))
    next(broken.glob("tasks/2/model-*")).write_bytes(b"")
    result = cc(*command, "-o", folder, "--json")
    results = json.loads(result.out)
    assert result.status == 2
    assert [(failure["strategy"], failure["seed"]) for failure in results["failures"]] == [("lg-cbm", 1)]
    assert "missing or damaged" in result.err
    assert [len(own["runs"]) for own in results["strategies"].values()] == [2, 1]


def test_another_plan_is_kept_out_of_the_folder(finished, inputs):
    folder, before = finished[0], snapshot(finished[0])
    result = cc(*inputs, "--first", 4, "--increment", 1, "--concepts-per-class", 3, "-o", folder)
    assert result.status == 2
    assert "differs in: protocol, concepts, settings" in result.err
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give the protocol"),
        (["--tasks", 2, "--first", 3], "Give the protocol"),
        (["--tasks", 7], "the data's 6 classes"),
        (["--tasks", 2, "--strategies", "lgcbm"], "Did you mean 'lg-cbm'"),
        (["--tasks", 2, "--strategies", ","], "at least one strategy"),
        (["--tasks", 2, "--seeds", -1], "A seed must be"),
        (["--tasks", 2, "--jobs", 0], "--jobs must be"),
        (["--tasks", 2, "--from", "absent.json"], "absent.json"),
    ],
)
def test_a_mistake_is_caught_before_anything_is_written(inputs, flags, message, tmp_path):
    result = cc(*inputs, *flags, "-o", tmp_path / "out")
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_refused(inputs):
    assert "has other files" in cc(*inputs, "--tasks", 2, "-o", Path(inputs[1])).err


@pytest.mark.slow
def test_a_plan_that_never_got_to_a_run_can_be_mended_and_whole_networks_run_too(inputs, models, tmp_path):
    (tmp_path / "wrong.json").write_text('{"zebra": ["stripes"]}')
    network = ["--strategies", "freeze-part", "--network", models.backbone, "--epochs", 1]
    flags = ["--tasks", 4, *network, "--seeds", 0, "-o", tmp_path / "out"]
    assert "but for none of" in cc(*inputs, *flags, "--from", tmp_path / "wrong.json").err
    results = cc_json(*inputs, *flags)
    assert results["classes_per_task"] == [3, 1, 1, 1]
    (run,) = results["strategies"]["freeze-part"]["runs"]
    controller = Project(tmp_path / "out" / "seed-0" / "freeze-part").controller
    assert (run["matrix"], run["task_retention"]) == (controller.evaluate().matrix, controller.report().retention)
    assert run["concepts_per_task"] is None
