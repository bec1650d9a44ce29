"""`cc controller`: commands for whole networks."""

import logging
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ccbm
from ccbm.cli.console import Console, Result, count, figure, table
from ccbm.cli.learning import evaluated, exported
from ccbm.cli.options import network_flags, open_project, project_folder

if TYPE_CHECKING:
    from ccbm.workflow.controller.train import NetworkSummary

log = logging.getLogger(__name__)

_UNITS_SHOWN = 15


def train_task(options: Namespace, console: Console) -> Result:
    summary = open_project(options, console).controller.train_task(options.task, **_training(options))
    return Result(asdict(summary), _trained(summary))


def train(options: Namespace, console: Console) -> Result:
    summaries = open_project(options, console).controller.train(**_training(options))
    return Result(list(map(asdict, summaries)), "\n".join(map(_trained, summaries)) or "There is nothing to train.")


def _training(options: Namespace) -> dict[str, Any]:
    return {"strategy": options.strategy, "probe": options.probe, **network_flags(options)}


def _trained(summary: "NetworkSummary") -> str:
    text = f"Trained task {summary.task}: {count(summary.classes, 'class')} so far"
    text += f", accuracy {figure(summary.accuracy, unit='%')}"
    if summary.concept_units is not None:
        text += f", {count(summary.concept_units, 'concept unit')}, {summary.frozen_share:.1%} of the weights frozen"
    return f"{text}."


def evaluate(options: Namespace, console: Console) -> Result:
    return evaluated(open_project(options, console).controller.evaluate(options.task))


def export(options: Namespace, console: Console) -> Result:
    return exported(open_project(options, console).controller.export(options.output, options.task, probe=options.probe))


def dissect(options: Namespace, console: Console) -> Result:
    from ccbm.store.layout import is_project

    with ExitStack() as stack:
        folder = project_folder(options)
        if options.network and not hasattr(options, "project") and not is_project(folder):
            log.info("Outside a project, the probe's embeddings are not kept. To keep them, run: cc init")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        elif not is_project(folder):
            open_project(options, console)  # Says how to start one.
        project = ccbm.Project.open_or_create(folder, encoder=options.encoder, on_progress=console.progress)
        names = ("network", "weights", "image_size", "probe", "file", "layer")
        found = project.controller.dissect(
            options.output, options.task, **{name: getattr(options, name) for name in names}
        )
    named = sorted((unit for unit in found.units if unit.concept), key=lambda unit: -unit.score)
    rows = ([unit.unit, unit.concept, figure(unit.score, 2)] for unit in named[:_UNITS_SHOWN])
    text = f"{len(named)} of {count(len(found.units), 'unit')} have a concept. Wrote {options.output}."
    return Result(asdict(found) | {"path": options.output}, f"{table(['unit', 'concept', 'score'], rows)}\n{text}")


def report(options: Namespace, console: Console) -> Result:
    found = open_project(options, console).controller.report(options.output, probe=options.probe, file=options.file)
    tasks = [f"task {task}" for task in range(1, len(found.named) + 1)]
    lines: list[list[object]] = [
        ["units with a concept", *found.named],
        ["share that keep it", *(figure(s, 3) for s in found.retention)],
    ]
    if frozen := [own for own in found.frozen if own]:
        lines.append(["share among the frozen", *(figure(share, 3) for share in found.frozen_retention)])
        lines.append(["weights frozen", *(f"{own.share:.1%}" for own in frozen)])
        lines += [
            [name, *("{} of {}".format(*own.layers[name]) for own in frozen)] for name in reversed(frozen[0].layers)
        ]
    units = ([unit.unit, *(concept or "-" for concept in unit.concepts)] for unit in found.units[:_UNITS_SHOWN])
    rest = f"Wrote {options.output}." if options.output else "For every unit, add -o FILE.html or --json."
    return Result(asdict(found), "\n\n".join([table(["after", *tasks], lines), table(["unit", *tasks], units), rest]))
