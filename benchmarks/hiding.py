"""What hiding photos costs, and what can still be told about them, on embeddings in the `.npz` form.

    python benchmarks/hiding.py TRAIN.npz TEST.npz --from CONCEPTS [--increment 10]

Accuracy and `unknown` are measured on TEST, from exports of a project that purges each task once it is learned. For
membership and recoveries, a random half of each class of TRAIN is learned, and the other half are the strangers.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from measuring import task_options
from recoveries import distances, read_arrays, read_project, recover, recover_by_comparing, shares_in_spans
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ccbm
from ccbm.core.arrays import Floats, Integers, class_means, unit_length

ORDERS = (1993, 1994, 1995)
RECOVERED = 12  # Photos. Each takes a project of its own.


class Photos:
    def __init__(self, path: Path) -> None:
        with np.load(path) as data:
            self.rows, self.labels, self.classes = unit_length(data["embeddings"]), data["labels"], data["classes"]

    def pick(self, rows: Integers) -> tuple[Floats, list[str]]:
        return self.rows[rows], self.classes[self.labels[rows]].tolist()


def learn(folder: str, options: argparse.Namespace, photos: Photos, rows: Integers, order: int) -> ccbm.Project:
    project = ccbm.Project.create(tempfile.mkdtemp(dir=folder))
    project.configure(hold_out=False)
    project.add_tasks(photos.pick(rows), increment=options.increment, seed=order)
    project.build_concepts(file=options.file)
    for task in range(1, len(project.status()) + 1):
        project.train_task(task)
        project.purge(task)
    project.export(project.path / "head.onnx", head_only=True)
    return project


def answer(project: ccbm.Project, photos: Photos) -> tuple[Floats, Floats]:
    """The logits in the order of the photos' classes, and the familiarity."""
    session = onnxruntime.InferenceSession(project.path / "head.onnx")
    logits, familiarity = session.run(["logits", "familiarity"], {"embedding": photos.rows})
    columns = {name: column for column, name in enumerate(ccbm.Predictor(project.path / "head.onnx").classes)}
    padded = np.pad(logits, ((0, 0), (0, 1)), constant_values=-np.inf)
    return padded[:, [columns.get(name, -1) for name in photos.classes]], familiarity


def report_cost(folder: str, options: argparse.Namespace, train: Photos) -> None:
    test = Photos(options.test)
    accuracies, areas = [], []
    for order in ORDERS:
        logits, _ = answer(learn(folder, options, train, np.arange(len(train.rows)), order), test)
        accuracies.append(100 * np.mean(logits.argmax(axis=1) == test.labels))
        half = np.random.default_rng(order).permutation(len(train.classes))[::2]
        project = learn(folder, options, train, np.flatnonzero(np.isin(train.labels, half)), order)
        areas.append(roc_auc_score(np.isin(test.labels, half), answer(project, test)[1]))
    print(f"Every task purged: accuracy {np.mean(accuracies):.2f}, AUROC of unknown {np.mean(areas):.3f}", flush=True)


def report_membership(project: ccbm.Project, photos: Photos, members: Integers) -> None:
    is_member = np.isin(np.arange(len(photos.rows)), members)
    probe = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=5, cv=3))
    probe.fit(photos.rows[members], photos.labels[members])
    logits, familiarity = answer(project, photos)
    offsets = photos.rows - class_means(photos.rows, photos.labels, len(photos.classes))[photos.labels]
    own = np.arange(len(offsets)), photos.labels
    scores = {
        "an export's answers": [log_softmax(logits.astype(float), axis=1)[own], familiarity],
        "an export's arrays": shares_in_spans(read_arrays(project.path / "head.onnx"), offsets),
        "a purged project's arrays": np.vstack([shares_in_spans(arrays, offsets) for arrays in read_project(project)]),
        "a logistic regression's answers": [log_softmax(probe.decision_function(photos.rows), axis=1)[own]],
        "a logistic regression's weights": shares_in_spans([probe[-1].coef_ * probe[0].scale_], offsets),
    }
    for name, tries in scores.items():
        areas = np.array([roc_auc_score(is_member, score) for score in tries])
        print(f"Telling members by {name}: AUROC {np.maximum(areas, 1 - areas).max():.2f}")


def report_recoveries(folder: str, options: argparse.Namespace, photos: Photos, members: Integers) -> None:
    """Work on one task's classes. The strangers give the true means and covariance."""
    members = members[photos.labels[members] < options.increment]
    strangers = np.setdiff1d(np.arange(len(photos.rows)), members)
    means = class_means(photos.rows, photos.labels, len(photos.classes))
    covariance = np.cov((photos.rows - means[photos.labels])[strangers].T)
    project = learn(folder, options, photos, members, ORDERS[0])
    export, statistics = read_arrays(project.path / "head.onnx"), read_project(project)[0]
    found: dict[str, list[Floats]] = {}
    for index in np.random.default_rng(0).choice(members, RECOVERED, replace=False):
        label = photos.labels[index]
        others = photos.rows[strangers[photos.labels[strangers] == label]]
        pair = np.stack([photos.rows[index], others[0]]), means[label], covariance
        without = learn(folder, options, photos, members[members != index], ORDERS[0])
        classmates = photos.rows[members[(photos.labels[members] == label) & (members != index)][:4]]
        tries = {
            "an export": recover(export, *pair),
            "two exports": recover_by_comparing(export, read_arrays(without.path / "head.onnx"), *pair),
            "a purged project": recover(statistics, *pair),
            "a mean of five": distances(np.vstack([photos.rows[index], classmates]).mean(axis=0)[None], *pair),
        }
        for name, result in tries.items():
            found.setdefault(name, []).append(result)
    for name, results in found.items():
        member, stranger = np.mean(results, axis=0)
        print(f"Distance from {name}: a learned photo {member:.2f}, a stranger {stranger:.2f}")


def main() -> None:
    options = task_options(__doc__)
    train = Photos(options.train)
    random = np.random.default_rng(0)
    halves = [random.permutation(np.flatnonzero(train.labels == label))[::2] for label in range(len(train.classes))]
    members = np.sort(np.concatenate(halves))
    with tempfile.TemporaryDirectory() as folder:
        report_cost(folder, options, train)
        report_membership(learn(folder, options, train, members, ORDERS[0]), train, members)
        report_recoveries(folder, options, train, members)


if __name__ == "__main__":
    main()
