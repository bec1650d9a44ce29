"""The time to forget a photo beside that of learning, and how far the result is from a project that never had it.

    python benchmarks/forget.py TRAIN.npz TEST.npz --from CONCEPTS [--increment 10]

The photo is the first task's, so every model is made again. All projects have the same concepts. Times are medians.
Learning is adding the tasks, choosing their concepts with every phrase's embedding cached, and training.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from measuring import seconds, task_options, verdict

import ccbm
from ccbm.core.arrays import Floats

TURNS = 3


def probabilities(project: ccbm.Project, embeddings: Floats) -> Floats:
    session = onnxruntime.InferenceSession(project.export(project.path / "head.onnx", head_only=True))
    return session.run(["probabilities"], {"embedding": embeddings})[0]


def main() -> None:
    options = task_options(__doc__)
    with tempfile.TemporaryDirectory() as folder, np.load(options.test) as test, np.load(options.train) as train:

        def copy(project: ccbm.Project) -> ccbm.Project:
            return ccbm.Project(shutil.copytree(project.path, Path(tempfile.mkdtemp(dir=folder), "copy")))

        def prepare() -> ccbm.Project:
            project = ccbm.Project.create(tempfile.mkdtemp(dir=folder))
            project.add_tasks(options.train, options.test, increment=options.increment, seed=1993)
            project.build_concepts(file=options.file)
            return project

        start = prepare()
        tasks = [status.task for status in start.status()]
        row = np.flatnonzero(train["classes"][train["labels"]] == start.status()[0].classes[0])[0]
        photo = f"{options.train}#{row}"
        never = copy(start)
        never.forget(photo)
        never.train()
        learned = copy(start)
        learned.train()
        purged = copy(learned)
        for task in tasks:
            purged.purge(task)

        times = []
        for _ in range(TURNS):
            fresh, cached, bare = map(copy, (start, learned, purged))
            jobs = prepare, fresh.train, partial(cached.forget, photo), partial(bare.forget, photo)
            times.append([seconds(job) for job in jobs])
        preparing, fitting, with_cache, without = np.median(times, axis=0)
        learning = preparing + fitting
        print(f"Learning {len(train['labels'])} photos in {len(tasks)} tasks from their embeddings: {learning:.1f} s")
        print(f"Of that, `cc cbm train` takes {fitting:.1f} s, and forgetting {with_cache / fitting:.2f} times as long")
        verdict("Forgetting over learning, with the cache", with_cache / learning, most=1)
        verdict("Forgetting over learning, with every task purged", without / learning, most=1)

        embeddings = test["embeddings"].astype(np.float32)
        right = probabilities(never, embeddings)
        for name, project in {"Not forgotten": learned, "With the cache": cached, "All purged": bare}.items():
            found = probabilities(project, embeddings)
            gaps = np.abs(found - right).max(axis=1)
            labels = np.array(ccbm.Predictor(project.path / "head.onnx").classes)[found.argmax(axis=1)]
            print(
                f"{name}: probabilities differ by {gaps.mean():.4f} on average and {gaps.max():.4f} at most, "
                f"labels in {np.mean(found.argmax(axis=1) != right.argmax(axis=1)):.2%}, "
                f"accuracy {np.mean(labels == test['classes'][test['labels']]):.2%}"
            )


if __name__ == "__main__":
    main()
