"""Learn every task from a warm cache, beside two epochs of LF-CBM's solver on the same activations.

    pip install glm-saga
    python benchmarks/solver.py TRAIN.npz TEST.npz --from CONCEPTS [--increment 10]

ccbm's time is all of `cc cbm train`: reading, learning, calibrating, measuring and saving. The solver's is its loop
alone, over all classes at once, with LF-CBM's settings.

Then other processes keep every core busy, and the last task is learned again, by turns as usual and on one thread.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import in_turns, seconds, task_options, verdict

import ccbm
from ccbm.core.parallel import core_count
from ccbm.embedding.activations import compute_activations


def two_epochs(project: ccbm.Project, train: Path) -> float:
    from glm_saga.elasticnet import IndexedTensorDataset, train_saga

    data = np.load(train)
    concepts = [concept.text for _, concept in project.list_concepts() if concept.kept]
    scores = torch.from_numpy(compute_activations(data["embeddings"], project._embedders.texts(concepts)))
    dataset = IndexedTensorDataset((scores - scores.mean(0)) / scores.std(0), torch.from_numpy(data["labels"]).long())
    loader, classes = torch.utils.data.DataLoader(dataset, 256, shuffle=True), len(data["classes"])
    linear = torch.nn.Linear(len(concepts), classes)
    print(f"{len(scores)} images, {classes} classes, {len(concepts)} concepts")
    return seconds(
        lambda: train_saga(linear, loader, 0.1, 2, 0.0007, 0.99, group=False, n_ex=len(scores), n_classes=classes)
    )


def on_busy_cores(folder: str, task: int) -> dict[str, float]:
    command = [sys.executable, "-m", "ccbm", "cbm", "train-task", str(task), "--project", folder]
    train = partial(subprocess.run, command, check=True, capture_output=True)
    with ExitStack() as others:
        for _ in range(core_count()):
            others.callback(others.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        return in_turns({"all": train, "one": partial(train, env=os.environ | {"OMP_NUM_THREADS": "1"})}, 3)


def main() -> None:
    options = task_options(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        project = ccbm.Project.create(folder)
        project.add_tasks(options.train, options.test, increment=options.increment, seed=1993)
        project.build_concepts(file=options.file)
        project.build_cache()
        ours, baseline = seconds(ccbm.Project(folder).train), two_epochs(project, options.train)
        print(f"ccbm {ours:.1f} s, to {project.evaluate().last_accuracy:.1f}%; two epochs of glm-saga {baseline:.1f} s")
        verdict("Share of the solver's time", ours / baseline, most=0.5)
        busy = on_busy_cores(folder, len(project.status()))
    print(f"On busy cores, `cc cbm train-task` takes {busy['all']:.1f} s, and with one thread {busy['one']:.1f} s")
    verdict("Times one thread's", busy["all"] / busy["one"], most=1.3)


if __name__ == "__main__":
    main()
