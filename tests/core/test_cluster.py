import shutil

import numpy as np
import pytest

from ccbm import Project
from ccbm.cli.console import Console
from tests.support.cluster import dask_cluster
from tests.support.commands import cc_json
from tests.support.photos import write_photos


@pytest.fixture
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = write_photos(tmp_path_factory.mktemp("many"), count=120)
    (root / "sun" / "cut.png").write_bytes((root / "sun" / "0.png").read_bytes()[:-200])
    return root


def kill_midway(cluster, monkeypatch):
    def progress(console, progress):
        if progress.unit == "images" and 0 < progress.done < progress.total / 2:
            cluster.workers[0].kill()

    monkeypatch.setattr(Console, "progress", progress)


def embeddings(folder):
    project = Project(folder)
    return project._embedders.images([e for e in project._store.examples(1).all if not e.problem])


def test_the_cache_equals_the_local_one_also_when_a_worker_dies(cluster, project, photos, tmp_path, monkeypatch):
    project.add_task(photos)
    whole, broken = (shutil.copytree(project.path, tmp_path / name) for name in ("whole", "broken"))
    local = cc_json("cache", "build", "--project", project.path)
    assert (local["encoded"], len(local["skipped"])) == (720, 1)

    assert cc_json("cache", "build", "--cluster", cluster.address, "--project", whole) == local
    assert all(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    kill_midway(cluster, monkeypatch)
    assert cc_json("cache", "build", "--cluster", cluster.address, "--project", broken) == local
    assert len(cluster.client.nthreads()) == 1
    for folder in (whole, broken):
        assert np.array_equal(embeddings(folder), embeddings(project.path))


@pytest.mark.slow
def test_the_report_equals_the_local_one_also_when_a_worker_dies(cluster, trained, photos, tmp_path, monkeypatch):
    def report(name, *flags):
        cc_json("report", trained.path / "model.onnx", photos, "-o", tmp_path / name, *flags)
        return (tmp_path / name).read_bytes()

    assert report("a.html", "--cluster", cluster.address) == report("b.html")
    local = report("a.jsonl")
    kill_midway(cluster, monkeypatch)
    assert report("b.jsonl", "--cluster", cluster.address) == local
    assert len(cluster.client.nthreads()) == 1
    plugins = cluster.client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "ccbm" not in str(plugins)
