"""Accuracy as estimated when each task is purged once it is learned, beside the same models' measured accuracy.

    python benchmarks/purge.py TRAIN.npz TEST.npz --from CONCEPTS [--increment 10]

The test images are used only to measure.
"""

import argparse
import tempfile

import numpy as np
from measuring import task_options

import ccbm
from ccbm.cbm.evaluation.metrics import Evaluation


def learn(options: argparse.Namespace, purging: bool) -> Evaluation:
    with tempfile.TemporaryDirectory() as folder:
        project = ccbm.Project.create(folder)
        tasks = project.add_tasks(options.train, options.test, increment=options.increment, seed=1993)
        project.build_concepts(file=options.file)
        for task in tasks:
            project.train_task(task)
            if purging:
                project.purge(task)
        return project.evaluate()


def main() -> None:
    options = task_options(__doc__)
    measured, estimated = learn(options, False), learn(options, True)
    errors = np.subtract(estimated.matrix[-1][:-1], measured.matrix[-1][:-1])
    print(f"Last accuracy: measured {measured.last_accuracy:.1f}, estimated {estimated.last_accuracy:.1f}")
    print(f"Forgetting: measured {measured.forgetting:.1f}, estimated {estimated.forgetting:.1f}")
    print(f"A task's error at the end: mean {np.abs(errors).mean():.1f}, worst {np.abs(errors).max():.1f}")


if __name__ == "__main__":
    main()
