"""How a rename, `cc status` and `cc cbm eval` grow with the number of a project's tasks.

    python benchmarks/history.py TRAIN.npz TEST.npz --from CONCEPTS [--few 20] [--many 200]

One project grows to `--many` tasks, and a copy of it stays at `--few`. Each task brings a new class, more photos of a
known one, or a rename, in turns of 2 to 2 to 1. The project has a head-only `model.onnx`, which each rename renews.
Each command is timed as a process of its own, and again as a Python call, which leaves out the start.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from measuring import in_turns, verdict

import ccbm

PHOTOS_A_TASK = 20
_names = (f"name {number}" for number in count())


def grow(project: ccbm.Project, tasks: int, options: argparse.Namespace) -> None:
    """Learn tasks until the project has so many."""
    train, test = dict(np.load(options.train)), dict(np.load(options.test))
    for index in range(len(project.status()), tasks):
        turn, step = divmod(index, 5)
        if step == 4:
            project.rename_class(project.list_classes()[0].name, next(_names))
            continue
        label = 2 * turn + step % 2
        rows = slice(step // 2 * PHOTOS_A_TASK, (step // 2 + 1) * PHOTOS_A_TASK)
        labels = [str(train["classes"][label])] * PHOTOS_A_TASK
        project.add_task(*((part["embeddings"][part["labels"] == label][rows], labels) for part in (train, test)))
        if step < 2:
            project.build_concepts(file=options.file)
        project.train()
    project.export(project.path / "model.onnx", head_only=True)


def run_command(folder: Path, *words: str) -> None:
    subprocess.run([sys.executable, "-m", "ccbm", *words, "--project", folder], check=True, capture_output=True)


def list_jobs(folder: Path) -> dict[str, object]:
    first = ccbm.Project(folder).list_classes()[0].name  # A class goes by all the names that it has had.
    return {
        "cc status": partial(run_command, folder, "status"),
        "cc cbm eval": partial(run_command, folder, "cbm", "eval"),
        "cc classes rename": lambda: run_command(folder, "classes", "rename", first, next(_names)),
        "status()": lambda: ccbm.Project(folder).status(),
        "evaluate()": lambda: ccbm.Project(folder).evaluate(),
        "rename_class()": lambda: ccbm.Project(folder).rename_class(first, next(_names)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--from", dest="file", type=Path, required=True)
    parser.add_argument("--few", type=int, default=20)
    parser.add_argument("--many", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps both projects for the next run")
    options = parser.parse_args()
    sizes = options.few, options.many
    with tempfile.TemporaryDirectory() as scratch:
        grown = options.keep or Path(scratch, "grown")
        for size in sizes:
            if not (grown / str(size)).exists():
                project = ccbm.Project.open_or_create(grown / "growing")
                grow(project, size, options)
                shutil.copytree(project.path, grown / str(size))
        folders = {size: shutil.copytree(grown / str(size), Path(scratch, str(size))) for size in sizes}
        for size, folder in folders.items():
            records = sum(path.stat().st_size for path in (folder / "tasks" / str(size)).glob("*.json"))
            print(f"Task {size}: {len(ccbm.Project(folder).list_classes())} classes, {records / 1e3:.1f} kB of records")
        jobs = {(name, size): job for size, folder in folders.items() for name, job in list_jobs(folder).items()}
        times = in_turns(jobs, options.rounds)
    for name in dict.fromkeys(name for name, _ in jobs):
        few, many = (times[name, size] for size in sizes)
        print(f"{name}: {few:.3f} s after {options.few} tasks, and {many:.3f} s after {options.many}")
        if name.startswith("cc "):
            verdict(f"{name}, as a multiple", many / few, most=2)


if __name__ == "__main__":
    main()
