"""Commands that learn, measure and export."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import ccbm
from ccbm.cli.console import Console, Result, count, figure, table
from ccbm.cli.options import language_model, open_project, project_folder
from ccbm.errors import CcbmError, listing

if TYPE_CHECKING:
    from ccbm.cbm.metrics import Evaluation
    from ccbm.project import RunSummary
    from ccbm.stages.training import TrainingSummary


def train_task(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    summary = project.train_task(options.task, strategy=options.strategy, concepts_per_class=options.concepts_per_class)
    return Result(asdict(summary), _learned(summary))


def train(options: Namespace, console: Console) -> Result:
    summaries = open_project(options, console).train(
        strategy=options.strategy, concepts_per_class=options.concepts_per_class
    )
    return Result(
        [asdict(summary) for summary in summaries], "\n".join(map(_learned, summaries)) or "There is nothing to learn."
    )


def _learned(summary: "TrainingSummary") -> str:
    return (
        f"Learned task {summary.task}: {count(summary.classes, 'class')} so far, {count(summary.concepts, 'concept')} "
        f"({summary.new_concepts} new), accuracy {figure(summary.accuracy, unit='%')}, "
        f"fidelity {figure(summary.validation_fidelity, 3)}."
    )


def evaluate(options: Namespace, console: Console) -> Result:
    return evaluated(open_project(options, console).evaluate(options.task))


def evaluated(evaluation: "Evaluation") -> Result:
    header = ["after task", "all so far", *(f"task {task}" for task in range(1, len(evaluation.matrix) + 1))]
    rows = (
        [task, figure(overall), *map(figure, row)]
        for task, (overall, row) in enumerate(zip(evaluation.accuracies, evaluation.matrix, strict=True), start=1)
    )
    return Result(asdict(evaluation), f"{table(header, rows)}\n{_headline(evaluation)}")


def _headline(evaluation: "Evaluation") -> str:
    kinds = " and ".join(sorted(set(evaluation.measured_on)))
    return (
        f"Last accuracy {evaluation.last_accuracy:.1f}%, average {evaluation.average_accuracy:.1f}%, forgetting "
        f"{evaluation.forgetting:.1f} points, on {sum(evaluation.images)} {kinds} images."
    )


def export(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    return exported(project.export(options.output, options.task, head_only=options.head_only, top=options.top))


def exported(path: Path) -> Result:
    size = path.stat().st_size
    return Result(
        {"path": path, "bytes": size}, f"Wrote {path} ({size / 1e6:.1f} MB), checked against the trained model."
    )


def run(options: Namespace, console: Console) -> Result:
    llm = language_model(options)
    for path in (options.data, options.test, options.file):  # Before a slip starts a project.
        if path and not path.exists():
            raise CcbmError(f"{path} does not exist.")
    project = ccbm.Project.open_or_create(
        project_folder(options), encoder=options.encoder, backbone=options.backbone, on_progress=console.progress
    )
    cut = {"first": options.first, "increment": options.increment, "seed": options.seed}
    return _ran(project.run(options.data, options.test, file=options.file, llm=llm, strategy=options.strategy, **cut))


def demo(options: Namespace, console: Console) -> Result:
    from ccbm.demo import run_demo

    return _ran(run_demo(project_folder(options, "ccbm-demo"), console.progress))


def _ran(summary: "RunSummary") -> Result:
    value = {"tasks": summary.tasks, "source": summary.source, "model": summary.model, "report": summary.report}
    lines = [
        f"Task{'s' * (len(summary.tasks) > 1)} {listing(summary.tasks)} learned, with concepts from: {summary.source}."
    ]
    if summary.evaluation:
        value |= asdict(summary.evaluation)
        lines.append(_headline(summary.evaluation))
    return Result(value, "\n".join([*lines, f"Model:  {summary.model}", f"Report: {summary.report}"]))
