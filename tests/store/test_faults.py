"""A kill or a full disk at every write of every command that changes a project."""

import errno
import os
import resource
import shutil
import signal
from itertools import count

import numpy as np
import pytest

from ccbm import Predictor, Project
from tests.support import history
from tests.support.commands import cc
from tests.support.faults import before_each_write
from tests.support.photos import snapshot, write_photos

COMMANDS = [
    "run april",
    "tasks add april --increment 1",
    "cbm train-task 2 --concepts-per-class 2",
    "classes merge cherry lake --into mixed",
    "concepts add stripes --class fern",
    "concepts teach answers.csv",
    "tasks rollback 1",
    "purge --task 1",
    "tasks redo",
    "purge --task 3",
    "forget march/fern/1.png undone-photos/plum/0.png",
    "report model.onnx march -o out.csv",
    "controller train-task 1 --strategy finetune --network {backbone} --epochs 1",
]


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with history.few_steps():
        yield


@pytest.fixture(scope="module")
def start(new_project, tmp_path_factory):
    """Two learned tasks, and a third that is rolled back. April has two new classes, and more photos of a known one."""
    root = tmp_path_factory.mktemp("start")
    new_project(root).run(write_photos(root / "march", ["cherry", "fern", "lake"]), increment=2)
    Project(root).run(write_photos(root / "undone-photos", ["plum"], count=3))
    Project(root).roll_back(2)
    write_photos(root / "april", ["cherry", "snow", "sun"], count=4)
    (root / "answers.csv").write_text("class,concept,answer\nfern,leafy,yes\n")
    return root


class Scene:
    """One command in one folder, and what an unbroken run of it leaves."""

    def __init__(self, start, root, command):
        self.start, self.root, self.command = start, root, command.split()
        self.before = self.models(start)
        self.events, self.moments = [], []
        self.reset(start)
        with before_each_write(root, self._keep):
            assert self.run().status == 0
        self.after, self.expected = self.models(root), self.stored()

    def _keep(self, event):
        self.events.append(event)
        if event != "open":  # A draft that is opened is there again at its rename.
            self.moments.append(shutil.copytree(self.root, self.root.with_name(f"moment-{len(self.events)}")))

    def reset(self, source):
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(source, self.root)
        os.chdir(self.root)

    def run(self):
        return cc(*self.command, "--quiet")

    @staticmethod
    def models(root):
        """Each learned task's digest, after checking that it opens."""
        store = Project(root)._store
        records = {task: store.model(task) for task in store.tasks() if store.model(task)}
        assert all(store.checkpoint(task, record) for task, record in records.items())
        return {(task, record.weights) for task, record in records.items()}

    def stored(self):
        """Without drafts, and without the folders that tell one rollback from the next and the timings."""
        files = snapshot(self.root).items()
        return {path: data for path, data in files if not path.name.startswith(".") and "undone" not in path.parts}

    def assert_recovers(self):
        models = self.models(self.root)
        assert self.before & self.after <= models <= self.before | self.after
        assert Predictor(self.root / "model.onnx").classes
        result = self.run()
        done = ("no new class and no new photo", "nothing to redo", "There is no task 3")
        assert result.status == 0 or any(words in result.err for words in done), result.err
        found = self.stored()
        assert [path for path, data in self.expected.items() if found.get(path) != data] == []
        # A model that was replaced stays until its task is next saved or purged.
        assert all(
            path.match("model-*.safetensors") or path.match("parts/*") for path in found.keys() - self.expected.keys()
        )


@pytest.fixture
def scene_of(start, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command: Scene(start, tmp_path / "project", command.format(backbone=models.backbone))


@pytest.fixture(params=[6, pytest.param(None, marks=pytest.mark.slow)], ids=["sampled", "all"])
def sample(request):
    """Picks evenly spaced fault points, the first and the last among them, or all."""

    def pick(points):
        count = min(request.param or len(points), len(points))
        return [points[index] for index in np.linspace(0, len(points) - 1, count).round().astype(int)]

    return pick


@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill_at_any_write(scene_of, command, sample):
    """A killed process cleans nothing up, so it leaves the folder just as it was at that moment."""
    scene = scene_of(command)
    assert scene.moments
    for moment in sample(scene.moments):
        for draft in moment.rglob(".*-*"):
            draft.write_bytes(draft.read_bytes()[:10])
        scene.reset(moment)
        scene.assert_recovers()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_at_any_write(scene_of, command, sample):
    scene = scene_of(command)
    # A rename stands for its draft, whose last block may be the one too many.
    needing_room = ("os.mkdir", "os.rename")
    for room in sample(range(sum(event in needing_room for event in scene.events))):
        used = count()

        def fill(event, room=room, used=used):
            if event in needing_room and next(used) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        scene.reset(scene.start)
        with before_each_write(scene.root, fill):
            result = scene.run()
        assert result.status == 2
        assert "No space left" in result.err
        assert not list(scene.root.rglob(".*-*"))
        scene.assert_recovers()


@pytest.mark.parametrize("size", [100, 3000, 100_000])
def test_writes_that_the_system_cuts_short(scene_of, size):
    scene, limits = scene_of("run april"), resource.getrlimit(resource.RLIMIT_FSIZE)
    scene.reset(scene.start)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        result = scene.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 2
    assert "Make room" in result.err
    scene.assert_recovers()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_writer_keeps_others_out_until_it_is_killed(scene_of):
    scene = scene_of("tasks add april")
    scene.reset(scene.start)
    if not (child := os.fork()):
        try:
            with before_each_write(
                scene.root, lambda event: event == "os.rename" and signal.raise_signal(signal.SIGSTOP)
            ):
                scene.run()
        finally:
            os._exit(1)
    try:
        assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
        for command in ("run april", "purge --task 1", "classes retire fern", "tasks rollback 1"):
            assert "Another command is changing" in cc(*command.split()).err
        assert cc("cbm", "eval").status == 0
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    scene.assert_recovers()
