"""The time to forget a photo beside that of learning, and how far the result is from a project that never had it.

    python benchmarks/forget.py TRAIN.npz TEST.npz --from CONCEPTS [--increment 10]

The photo is the first task's, so every model is made again. All projects have the same concepts.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from measuring import seconds, task_options, verdict

import ccbm
from ccbm.core.arrays import Floats


def probabilities(project: ccbm.Project, embeddings: Floats) -> Floats:
    session = onnxruntime.InferenceSession(project.export(project.path / "head.onnx", head_only=True))
    return session.run(["probabilities"], {"embedding": embeddings})[0]


def main() -> None:
    options = task_options(__doc__)
    with tempfile.TemporaryDirectory() as folder, np.load(options.test) as test, np.load(options.train) as train:
        embeddings = test["embeddings"].astype(np.float32)
        project = ccbm.Project.create(Path(folder, "cached"))
        tasks = project.add_tasks(options.train, options.test, increment=options.increment, seed=1993)
        project.build_concepts(file=options.file)
        never = ccbm.Project(shutil.copytree(project.path, Path(folder, "never")))
        row = np.flatnonzero(train["classes"][train["labels"]] == project.status()[0].classes[0])[0]
        photo = f"{options.train}#{row}"
        never.forget(photo)
        never.train()
        right = probabilities(never, embeddings)

        learning = seconds(project.train)
        purged = ccbm.Project(shutil.copytree(project.path, Path(folder, "purged")))
        purging = seconds(lambda: [purged.purge(task) for task in tasks])
        print(
            f"Learning {len(train['labels'])} photos in {len(tasks)} tasks: {learning:.1f} s. Purging: {purging:.1f} s"
        )

        def compare(name: str, own: ccbm.Project) -> None:
            found = probabilities(own, embeddings)
            gaps = np.abs(found - right).max(axis=1)
            labels = np.array(ccbm.Predictor(own.path / "head.onnx").classes)[found.argmax(axis=1)]
            print(
                f"{name}: probabilities differ by {gaps.mean():.4f} on average and {gaps.max():.4f} at most, "
                f"labels in {np.mean(found.argmax(axis=1) != right.argmax(axis=1)):.2%}, "
                f"accuracy {np.mean(labels == test['classes'][test['labels']]):.2%}"
            )

        compare("Before forgetting", project)
        for name, own in {"With the cache": project, "With every task purged": purged}.items():
            verdict(f"{name}, forgetting over learning", seconds(lambda own=own: own.forget(photo)) / learning, most=1)
            compare(name, own)


if __name__ == "__main__":
    main()
