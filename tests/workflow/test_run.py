from collections import Counter

import pytest

from ccbm.workflow.steps import workspace
from tests.support.photos import photo, write_photos


@pytest.fixture
def steps(monkeypatch):
    """Counts how often each task is scanned and embedded."""
    calls, scan_task, embed_task = Counter(), workspace.scan_task, workspace.embed_task

    def scan(store, embedders, task):
        calls["scan", task] += 1
        return scan_task(store, embedders, task)

    def embed(store, embedders, scan):
        calls["embed", scan.task] += 1
        return embed_task(store, embedders, scan)

    monkeypatch.setattr(workspace, "scan_task", scan)
    monkeypatch.setattr(workspace, "embed_task", embed)
    return calls


@pytest.mark.parametrize("strategy", ["anchored", "lf-cbm"])
def test_each_step_runs_once_a_run_and_the_next_run_sees_a_changed_photo(project, tmp_path, steps, strategy):
    photos, once = (
        write_photos(tmp_path / "photos", ["fern", "lake", "sun"]),
        [("scan", 1), ("embed", 1), ("scan", 2), ("embed", 2)],
    )
    project.run(photos, increment=2, strategy=strategy)
    assert steps == Counter(once)
    before = project.status()[0].lineage
    photo("fern", "changed").save(photos / "fern" / "0.png")
    project.run(photos)
    assert steps == Counter(2 * once)
    assert project.status()[0].lineage != before
    assert [task.model for task in project.status()] == ["ready", "ready"]
