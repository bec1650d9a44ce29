"""How many reasons are true by people's labels, beside accuracy, with and without answers.

    python benchmarks/truth.py BIRDS CELLS [--orders 1993 1994 1995] [--rows NAME...] [--work DIR] [--validate]

BIRDS has `photos/train`, `train.npz`, `test.npz`, `votes.csv`, `phrases.txt`, `half-wrong.json` and `true.json`. It is
learned in three tasks of 20 species. CELLS has `train.npz`, `test.npz`, `phrases.txt`, `train-answers.csv` and
`test-answers.csv`, and is learned in one task. A reason is true if half of the votes confirm it for the test image's
real species, or if the cell's own labels do. The votes only judge, and answer the questions that ccbm asks.

The rows on photos encode the training photos once; with --work that is kept between runs. Test images are always given
as embeddings. --validate leaves the test data alone and measures on a fifth of the training images, to choose settings.

--encoder names another encoder, for the rows on photos, and is measured on `photos/test`. --precision is the cache's.
"""

import argparse
import csv
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import measuring  # noqa: F401 - quietens the library
import numpy as np
from sklearn.metrics import roc_auc_score

import ccbm
from ccbm.data.examples import cut_into_tasks
from ccbm.settings import DEFAULT_ENCODER, CacheSettings, Settings
from ccbm.store.store import Store

SPECIES_PER_TASK, QUESTIONS, ANSWERED_CELLS = 20, 15, 200
Figures = dict[str, float]


def read_wide(path: Path) -> dict[str, dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


@dataclass(frozen=True)
class Trial:
    """One row's runs in one class `order`. All projects share the cache in `work`."""

    birds: Path
    cells: Path
    work: Path
    order: int
    validate: bool
    settings: Settings

    def start(self, data: Path, concepts: Path, increment: int | None) -> ccbm.Project:
        shutil.rmtree(self.work / "project", ignore_errors=True)
        Store.create(self.work / "project", self.settings)
        project = ccbm.Project(self.work / "project")
        project.configure(seed=self.order)
        test_name = "test.npz" if self.settings.encoder == DEFAULT_ENCODER else "photos/test"
        test = None if self.validate else concepts.parent / test_name
        if data.is_dir():
            for photos in self.list_tasks(data):
                project.add_task(photos, test)
        else:
            project.add_tasks(data, test, increment=increment, seed=self.order)
        project.build_concepts(file=concepts)
        return project

    def list_tasks(self, photos: Path) -> Iterator[Path]:
        """Cut the photos into the embeddings' tasks. Folders are in another order, so a seed alone would not."""
        species = np.load(self.birds / "train.npz")["classes"].tolist()
        for number, names in enumerate(cut_into_tasks(species, None, SPECIES_PER_TASK, self.order)):
            with (path := self.work / f"photos-{number}.csv").open("w", newline="", encoding="utf-8") as file:
                rows = [(photo.resolve(), name) for name in names for photo in sorted((photos / name).iterdir())]
                csv.writer(file).writerows([("path", "label"), *rows])
            yield path

    def start_birds(self, data: str, concepts: str) -> ccbm.Project:
        return self.start(self.birds / data, self.birds / concepts, SPECIES_PER_TASK)

    def judge(self, project: ccbm.Project, truth: Path) -> Figures:
        project.train()
        audit = project.audit(quick=True, truth=truth)
        return {"true": audit.truth.true, "accuracy": audit.accuracy}

    def untaught_birds(self, data: str, concepts: str) -> Figures:
        return self.judge(self.start_birds(data, concepts), self.birds / "votes.csv")

    def listed_birds(self) -> Figures:
        project = self.start_birds("train.npz", "true.json")
        project.teach(self.birds / "true.json")
        return self.judge(project, self.birds / "votes.csv")

    def asked_birds(self, rounds: int) -> Figures:
        project, votes = self.start_birds("train.npz", "phrases.txt"), read_wide(self.birds / "votes.csv")
        for _ in range(rounds):
            with (self.work / "answers.csv").open("w", newline="", encoding="utf-8") as file:
                writer = csv.writer(file)
                writer.writerow(["class", "concept", "answer"])
                for question in project.questions(QUESTIONS // rounds):
                    if share := votes[question.class_name].get(question.concept):  # Others are left unanswered.
                        writer.writerow([question.class_name, question.concept, f"{share}%"])
            project.teach(self.work / "answers.csv")
        return self.judge(project, self.birds / "votes.csv")

    def unanswered_birds(self, data: str) -> Figures:
        """Teach `true.json` for the first two tasks, and judge the third's species alone."""
        project, lists = self.start_birds(data, "phrases.txt"), json.loads((self.birds / "true.json").read_text())
        *answered, last = (status.classes for status in project.status())
        (self.work / "answers.json").write_text(json.dumps({name: lists[name] for task in answered for name in task}))
        project.teach(self.work / "answers.json")
        project.train()
        votes, images = read_wide(self.birds / "votes.csv"), project._store.held_out(len(answered) + 1)[0]
        model = ccbm.Predictor(project.export(self.work / "head.onnx", head_only=True))
        pairs = list(zip(images.labels, model.predict_embeddings(images.features, top=3), strict=True))
        shares = [float(votes[last[label]].get(reason.name, 0)) for label, found in pairs for reason in found.concepts]
        return {
            "true": 100 * fmean(share >= 50 for share in shares),
            "accuracy": 100 * fmean(found.label == last[label] for label, found in pairs),
        }

    def cells_with(self, answered: int) -> Figures:
        project = self.start(self.cells / "train.npz", self.cells / "phrases.txt", None)
        if answered:
            lines = (self.cells / "train-answers.csv").read_text().splitlines()[: answered + 1]
            (self.work / "answers.csv").write_text("\n".join(lines))
            project.teach(self.work / "answers.csv")
        split = "train" if self.validate else "test"
        figures = self.judge(project, self.cells / f"{split}-answers.csv")
        return figures | {"AUC within classes": self.auc_within_classes(project, split)}

    def auc_within_classes(self, project: ccbm.Project, split: str) -> float:
        """Average over each concept in use and each class that has five images with it and five without."""
        store, paths = project._store, np.load(self.cells / f"{split}.npz")["paths"]
        answers, (images, keys) = read_wide(self.cells / f"{split}-answers.csv"), store.held_out(1)
        rows = {example.key: example.row for example in store.examples(1).all}
        model = store.checkpoint(1, store.model(1)).model
        scores, areas = model.bottleneck.scores(images.features), []
        for column in np.flatnonzero(model.head.weights.any(axis=0)):
            yes = np.array([answers[paths[rows[key]]].get(model.bottleneck.concepts[column]) == "yes" for key in keys])
            for members in (images.labels == label for label in np.unique(images.labels)):
                if min(yes[members].sum(), (~yes[members]).sum()) >= 5:
                    areas.append(roc_auc_score(yes[members], scores[members, column]))
        return fmean(areas)


ROWS = {
    "phrases-embeddings": lambda trial: trial.untaught_birds("train.npz", "phrases.txt"),
    "phrases-photos": lambda trial: trial.untaught_birds("photos/train", "phrases.txt"),
    "half-wrong-embeddings": lambda trial: trial.untaught_birds("train.npz", "half-wrong.json"),
    "half-wrong-photos": lambda trial: trial.untaught_birds("photos/train", "half-wrong.json"),
    "true-untaught": lambda trial: trial.untaught_birds("train.npz", "true.json"),
    "true-taught": Trial.listed_birds,
    "questions-at-once": lambda trial: trial.asked_birds(1),
    "questions-in-rounds": lambda trial: trial.asked_birds(3),
    "unanswered-species": lambda trial: trial.unanswered_birds("train.npz"),
    "cells-untaught": lambda trial: trial.cells_with(0),
    "cells-taught": lambda trial: trial.cells_with(ANSWERED_CELLS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("birds", type=Path)
    parser.add_argument("cells", type=Path)
    parser.add_argument("--orders", type=int, nargs="+", default=[1993, 1994, 1995])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="NAME")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--precision", default="fp32")
    options = parser.parse_args()
    settings = Settings(encoder=options.encoder, shared="..", cache=CacheSettings(precision=options.precision))
    with tempfile.TemporaryDirectory() as temporary:
        work = options.work or Path(temporary)
        for name in options.rows:
            runs = [
                ROWS[name](Trial(options.birds, options.cells, work, order, options.validate, settings))
                for order in options.orders
            ]
            cells = []
            for figure in runs[0]:
                values, digits = [run[figure] for run in runs], 2 if "AUC" in figure else 1
                cells.append(f"{figure} {fmean(values):.{digits}f} ({', '.join(f'{v:.{digits}f}' for v in values)})")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
