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
    from ccbm.cbm.evaluation.metrics import Evaluation
    from ccbm.project import RunSummary
    from ccbm.workflow.cbm.train import TrainingSummary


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
        f"({summary.new_concepts} new), accuracy {figure(summary.accuracy, unit='%')}"
        f"{' (in part estimated)' * summary.estimated}, "
        f"fidelity {figure(summary.validation_fidelity, 3)}."
    )


def evaluate(options: Namespace, console: Console) -> Result:
    return evaluated(open_project(options, console).evaluate(options.task))


def evaluated(evaluation: "Evaluation") -> Result:
    header = ["after task", "all so far", *(f"task {task}" for task in range(1, len(evaluation.matrix) + 1))]
    rows = [
        [task, _marked(overall, any(estimated)), *map(_marked, row, estimated)]
        for task, (overall, row, estimated) in enumerate(
            zip(evaluation.accuracies, evaluation.matrix, evaluation.estimated, strict=True), start=1
        )
    ]
    lines = [table(header, rows), _headline(evaluation)]
    if evaluation.purged:
        marked = "Figures marked ~ are estimated from statistics, and the others measured."
        note = marked if any(map(any, evaluation.estimated)) else "Every figure was measured before that."
        lines.append(f"Purged: task {listing(evaluation.purged, limit=50)}. {note}")
    return Result(asdict(evaluation), "\n".join(lines))


def _marked(value: float | None, estimated: bool) -> str:
    return "~" * estimated + figure(value)


def _headline(evaluation: "Evaluation") -> str:
    counts = list(zip(evaluation.measured_on, evaluation.images, evaluation.estimated[-1], strict=True))
    kinds = " and ".join(sorted({kind for kind, images, _ in counts if images}))
    gone, mark = sum(images for _, images, estimated in counts if estimated), "~" * any(map(any, evaluation.estimated))
    return (
        f"Last accuracy {mark}{evaluation.last_accuracy:.1f}%, average {mark}{evaluation.average_accuracy:.1f}%, "
        f"forgetting {mark}{evaluation.forgetting:.1f} points, on {sum(evaluation.images)} {kinds} images"
        + (f", {gone} of them purged and estimated." if gone else ".")
    )


def export(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    given = {name: getattr(options, name) for name in ("head_only", "top", "precision", "probe")}
    result = exported(project.export(options.output, options.task, **given))
    if options.precision == "fp32":
        return result
    agreement = ccbm.Predictor(options.output).metadata.provenance.agreement
    assert agreement is not None
    assert isinstance(result.value, dict)
    return Result(result.value | {"agreement": agreement.model_dump()}, f"{result.text} It {agreement}.")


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
    cut = {"first": options.first, "increment": options.increment, "seed": options.seed, "strict": options.strict}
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
