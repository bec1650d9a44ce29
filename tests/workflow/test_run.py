from collections import Counter

import pytest

from ccbm.workflow import workspace
from tests.support.photos import LOOKS, write_photos


@pytest.fixture
def steps(monkeypatch):
    """Counts how often each task is scanned and embedded."""
    calls, scan_task, embed_task = Counter(), workspace.scan_task, workspace.embed_task

    def scan(history, embedders, task):
        calls["scan", task] += 1
        return scan_task(history, embedders, task)

    def embed(task, embedders, scan):
        calls["embed", task.number] += 1
        return embed_task(task, embedders, scan)

    monkeypatch.setattr(workspace, "scan_task", scan)
    monkeypatch.setattr(workspace, "embed_task", embed)
    return calls


@pytest.mark.parametrize("strategy", ["anchored", "lf-cbm"])
def test_each_step_runs_once_a_run_and_not_at_all_for_a_learned_task(project, tmp_path, steps, strategy):
    photos = write_photos(tmp_path / "photos", ["fern", "lake", "sun"])
    for _ in range(2):
        project.run(photos, concepts=LOOKS, exact=True, increment=2, strategy=strategy)
        assert steps == Counter([("scan", 1), ("embed", 1), ("scan", 2), ("embed", 2)])
