"""The `anchored` learner's tables, from any embeddings in the `.npz` form, over three class orders.

    python benchmarks/learner.py TRAIN.npz TEST.npz --from CONCEPTS --first 10 --increment 10

Each run is a real project, from adding the tasks to the audit. To choose settings, pass a part of the
training data as TEST.
"""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score

import ccbm
from ccbm.core.arrays import class_means, unit_length
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import cut_into_tasks

Figures = dict[str, float]

# Each row's title, and how it differs from the default run.
ROWS = {
    "default": ("Default", {}),
    "joint": ("One joint task", {"tasks": 1}),
    "twenty": ("Twenty tasks", {"tasks": 20}),
    "five-concepts": ("Five concepts a class", {"most": 5}),
    "vocabulary": ("Built-in vocabulary", {"concepts": None}),
    "backbone": ("Separate backbone", {"backbone": True}),
    "fiftyfold": ("Class sizes differ fiftyfold", {"thinning": True}),
    "unknown": ("Half the classes learned", {"half": True}),
}
COLUMNS = {
    "last": ("Last", 1),
    "average": ("Average", 1),
    "worst_task": ("Worst task", 1),
    "explained": ("Explained", 1),
    "named": ("Concepts alone", 1),
    "fidelity": ("Fidelity", 3),
    "within": ("Within classes", 3),
    "concepts": ("Concepts a class", 1),
    "top_five": ("Top five agree, %", 1),
    "calibration": ("ECE", 3),
    "false_alarms": ("Known marked unknown, %", 1),
}
BASELINE_COLUMNS = {"accuracy": ("Last", 1), "fidelity": ("Fidelity", 3)}
UNKNOWN_COLUMNS = {
    "auroc": ("AUROC", 3),
    "mahalanobis": ("Mahalanobis AUROC", 3),
    "false_alarms": ("Known marked unknown, %", 1),
    "caught": ("Unlearned marked unknown, %", 1),
}


@dataclass(frozen=True)
class Run:
    row: str
    order: int
    train: Path
    test: Path
    concepts: Path | None
    first: int
    increment: int
    tasks: int | None = None
    most: int = 10
    backbone: bool = False
    thinning: bool = False
    half: bool = False


def training_file(run: Run, folder: Path) -> Path:
    """The training data, thinned or halved where the run asks for that."""
    if not (run.thinning or run.half):
        return run.train
    data, random = read_embeddings(run.train), np.random.default_rng(run.order)
    sizes = np.bincount(data.labels, minlength=len(data.classes))
    if run.half:
        shuffled = cut_into_tasks(data.classes, None, None, run.order)[0]
        sizes = sizes * np.isin(data.classes, shuffled[: len(shuffled) // 2])
    else:  # From the largest class down to a fiftieth of it, in equal ratios, dealt at random.
        ladder = np.geomspace(sizes.max(), sizes.max() / 50, len(sizes))
        sizes[np.argsort(random.random(len(sizes)) - sizes)] = np.maximum(ladder.round(), 1)
    rows = np.concatenate([random.permutation(np.flatnonzero(data.labels == c))[:n] for c, n in enumerate(sizes)])
    encoder, embeddings = next(iter(data.vectors.items()))
    path = folder / "train.npz"
    np.savez(path, embeddings=embeddings[rows], labels=data.labels[rows], classes=data.classes, encoder=encoder)
    return path


def measure(run: Run) -> dict[str, Figures]:
    """The run's figures under its row's name, and any baselines under theirs."""
    logging.getLogger("ccbm").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train = training_file(run, folder)
        data = read_embeddings(train)
        models, classes = list(data.vectors), len(np.unique(data.labels))
        first, increment = min(run.first, classes), run.increment
        if run.tasks:
            increment = max(classes // run.tasks, 1)
            first = max(classes - (run.tasks - 1) * increment, 1)
        project = ccbm.Project.create(
            folder / "project", encoder=models[0], backbone=models[1] if run.backbone else None
        )
        project.add_tasks(train, run.test, first=first, increment=increment, seed=run.order)
        project.build_concepts(file=run.concepts)
        project.train(concepts_per_class=run.most)
        if run.half:
            return {run.row: unknown_figures(project, train, run.test)}
        evaluation, audit = project.evaluate(), project.audit(quick=run.row != "default")
    figures = {
        "last": evaluation.last_accuracy,
        "average": evaluation.average_accuracy,
        "worst_task": min(accuracy for accuracy in evaluation.matrix[-1] if accuracy is not None),
        "fidelity": audit.fidelity,
        "explained": audit.explained,
        "named": audit.named_accuracy,
        "within": audit.within_class_fidelity,
        "concepts": float(np.mean(list(audit.concepts_per_class.values()))),
        "top_five": audit.top_five_agreement,
        "calibration": audit.calibration_error,
        "false_alarms": audit.marked_unknown,
    }
    others = {name: {"accuracy": b.accuracy, "fidelity": b.fidelity} for name, b in audit.baselines.items()}
    return {run.row: figures} | (others if run.row == "default" else {})


def unknown_figures(project: ccbm.Project, train: Path, test: Path) -> Figures:
    """From the exported file, beside the distance to the nearest class mean under a pooled Ledoit-Wolf covariance."""
    import onnxruntime

    seen, held = read_embeddings(train), read_embeddings(test)
    features = unit_length(held.require_vectors(project.encoder))
    session = onnxruntime.InferenceSession(project.export(project.path / "head.onnx", head_only=True))
    familiarity, unknown = session.run(["familiarity", "unknown"], {"embedding": features})
    present, labels = np.unique(seen.labels, return_inverse=True)
    unlearned = ~np.isin(np.array(held.classes)[held.labels], np.array(seen.classes)[present])
    images = unit_length(seen.require_vectors(project.encoder))
    means = class_means(images, labels, len(present))
    root = np.linalg.cholesky(LedoitWolf().fit(images - means[labels]).precision_)
    whitened = features @ root
    distance = np.min([np.square(whitened - mean).sum(axis=1) for mean in means @ root], axis=0)
    return {
        "auroc": roc_auc_score(unlearned, -familiarity),
        "mahalanobis": roc_auc_score(unlearned, distance),
        "false_alarms": 100 * float(unknown[~unlearned].mean()),
        "caught": 100 * float(unknown[unlearned].mean()),
    }


def table(titles: dict[str, str], columns: dict[str, tuple[str, int]], results: dict[str, list[Figures]]) -> str:
    """The mean over orders, with the standard deviation for accuracies."""
    lines = [["", *(title for title, _ in columns.values())], ["---"] * (len(columns) + 1)]
    for row in (row for row in titles if row in results):
        lines.append([titles[row]])
        for key, (_, digits) in columns.items():
            values = [run[key] for run in results[row] if run[key] is not None]
            spread = f" ± {np.std(values):.1f}" if values and key in ("last", "average", "accuracy") else ""
            lines[-1].append(f"{np.mean(values):.{digits}f}{spread}" if values else "")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n" if len(lines) > 2 else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--from", dest="concepts", type=Path, help="default: the built-in vocabulary")
    parser.add_argument("--first", type=int, default=10)
    parser.add_argument("--increment", type=int, default=10)
    parser.add_argument("--orders", type=int, nargs="+", default=[1993, 1994, 1995])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time, on one thread each")
    parser.add_argument("--log", type=Path, help="a file that gets each run's figures as a JSON line")
    options = parser.parse_args()

    has_backbone = len(read_embeddings(options.train).vectors) > 1
    default = Run("", 0, options.train, options.test, options.concepts, options.first, options.increment)
    rows = [row for row in options.rows if row != "backbone" or has_backbone]
    runs = [replace(default, row=row, order=order, **ROWS[row][1]) for row in rows for order in options.orders]
    os.environ["OMP_NUM_THREADS"] = "1"
    results: dict[str, list[Figures]] = {}
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for run, found in zip(runs, pool.map(measure, runs), strict=True):
            for name, figures in found.items():
                results.setdefault(name, []).append(figures)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps({"order": run.order, **found}), file=log)

    print(f"B{options.first} Inc{options.increment}, class orders {', '.join(map(str, options.orders))}\n")
    if "default" in results:
        own = results["default"][0]
        print(f"Order {options.orders[0]} alone: last {own['last']:.2f}, average {own['average']:.2f}\n")
    print(table({row: title for row, (title, _) in ROWS.items() if row != "unknown"}, COLUMNS, results))
    print(
        table(
            {name: name.replace("_", " ").capitalize() for name in results if name not in ROWS},
            BASELINE_COLUMNS,
            results,
        )
    )
    print(table({"unknown": ROWS["unknown"][0]}, UNKNOWN_COLUMNS, results))


if __name__ == "__main__":
    main()
