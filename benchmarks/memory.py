"""Peak memory while one process learns 5,000 classes, with concepts from a shared pool and with their own.

    python benchmarks/memory.py [--classes 5000] [--tasks 10] [--images 16] [--pools 3000 0]

The embeddings and phrases are those of `scale.py`. A class has ten concepts, which are its own with a pool of 0. It
has two test images too, so that each task is fitted twice.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measuring import verdict
from scale import CONCEPTS, WIDTH, RandomTexts, create_project, peak_gigabytes

import ccbm


def learn(project: ccbm.Project, labels: range, images: int, pool: int) -> None:
    random, folder = np.random.default_rng(labels.start), project.path
    marks = [
        random.choice(pool, CONCEPTS, replace=False) if pool else range(CONCEPTS * label, CONCEPTS * (label + 1))
        for label in labels
    ]
    concepts = {f"class {label}": [f"mark {mark}" for mark in own] for label, own in zip(labels, marks, strict=True)}
    means = np.stack([RandomTexts().embed_texts(own).sum(axis=0) for own in concepts.values()])
    for name, count in (("train", images), ("test", 2)):
        own = np.repeat(np.arange(len(labels)), count)
        vectors = (means[own] + 0.3 * random.standard_normal((len(own), WIDTH), np.float32)).astype(np.float16)
        np.savez(folder / name, embeddings=vectors, labels=own, classes=list(concepts), encoder=RandomTexts.name)
    (folder / "concepts.json").write_text(json.dumps(concepts))
    task = project.add_task(folder / "train.npz", folder / "test.npz")
    project.build_concepts(task, file=folder / "concepts.json")
    summary = project.train_task(task)
    print(
        f"{summary.classes} classes, {summary.concepts} concepts: {summary.accuracy:.1f}% right, "
        f"{peak_gigabytes():.2f} GB so far",
        flush=True,
    )


def run(options: argparse.Namespace, pool: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        project, step, start = create_project(Path(folder)), options.classes // options.tasks, time.perf_counter()
        for first in range(0, options.classes, step):
            learn(project, range(first, first + step), options.images, pool)
    print(f"{time.perf_counter() - start:.0f} s")
    return peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("classes", 5000), ("tasks", 10), ("images", 16)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--pools", type=int, nargs="+", default=[3000, 0])
    options = parser.parse_args()
    for pool in options.pools:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            verdict(f"Peak memory in GB with a pool of {pool}", process.submit(run, options, pool).result(), most=1.5)


if __name__ == "__main__":
    main()
