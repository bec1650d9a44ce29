"""Commands that check a model's reasons and correct them."""

from argparse import Namespace
from dataclasses import asdict
from statistics import fmean
from typing import TYPE_CHECKING

from ccbm.cli.console import Console, Result, count, figure, table
from ccbm.cli.options import open_project
from ccbm.errors import listing

if TYPE_CHECKING:
    from ccbm.cbm.evaluation.diff import ClassChange
    from ccbm.workflow.cbm.diff import Comparison
    from ccbm.workflow.cbm.edit import EditSummary

_LEAST_FAITHFUL = 10
_NOTABLE_WEIGHT = 0.25
_SLIGHT_WEIGHT = 0.05


def audit(options: Namespace, console: Console) -> Result:
    found = open_project(options, console).audit(options.task, quick=options.quick)
    sizes = found.concepts_per_class.values()
    measures = [
        ["fidelity, mean", figure(found.fidelity, 3)],
        ["fidelity within classes, mean", figure(found.within_class_fidelity, 3)],
        ["concepts with fidelity of 0.9 or more", figure(found.faithful_share, unit="%")],
        ["concepts per class", f"{fmean(sizes):.1f} ({min(sizes)} to {max(sizes)})"],
        ["top five alone give the same label", figure(found.top_five_agreement, unit="%")],
        ["calibration error", figure(found.calibration_error, 3)],
        ["marked unknown", figure(found.marked_unknown, unit="%")],
    ]
    compared = [["this model", figure(found.accuracy), figure(found.fidelity, 3), ""]]
    compared += [
        [name.replace("_", " "), figure(other.accuracy), figure(other.fidelity, 3), other.method]
        for name, other in found.baselines.items()
    ]
    shown = [c for rank, c in enumerate(found.concepts) if options.all or c.flags or rank < _LEAST_FAITHFUL]
    rows = (
        [
            c.concept,
            figure(c.fidelity, 3),
            figure(c.within_class_fidelity, 3),
            listing(c.classes, 2),
            "; ".join(c.flags),
        ]
        for c in shown
    )
    parts = [
        f"The model of task {found.task}, on {found.images} {' and '.join(sorted(set(found.measured_on)))} images.",
        table(["measure", "value"], measures),
        table(["classifier", "accuracy", "fidelity", "method"], compared),
        table(["concept", "fidelity", "within classes", "classes", "flags"], rows),
    ]
    if len(shown) < len(found.concepts):
        parts.append(f"These are the flagged and the least faithful of {len(found.concepts)}. For all, add --all.")
    return Result(asdict(found), "\n\n".join(parts))


def diff(options: Namespace, console: Console) -> Result:
    change = open_project(options, console).diff(options.first, options.second)
    return Result(
        asdict(change), "\n".join([f"From task {options.first} to task {options.second}:", *_changes(change)])
    )


def sankey(options: Namespace, console: Console) -> Result:
    path = open_project(options, console).sankey(options.class_name, options.output, options.tasks, top=options.top)
    return Result({"path": path}, f"Wrote {path}.")


def ban(options: Namespace, console: Console) -> Result:
    return _edited(open_project(options, console).ban_concept(options.concept, options.class_name))


def add(options: Namespace, console: Console) -> Result:
    return _edited(open_project(options, console).add_concept(options.concept, options.class_name))


def _edited(summary: "EditSummary") -> Result:
    if summary.change is None:
        return Result(asdict(summary), f"Recorded for when training starts: {summary.edit}.")
    lines = [f"Refitted the model of task {summary.task}:", *_changes(summary.change)]
    return Result(
        asdict(summary), "\n".join([*lines, "Exported files do not change. Next: cc cbm export -o model.onnx"])
    )


def _changes(change: "Comparison") -> list[str]:
    lists = {
        "Edits": change.edits,
        "Classes added": change.classes_added,
        "Classes removed": change.classes_removed,
        "Concepts added": change.concepts_added,
        "Concepts removed": change.concepts_removed,
        "Shared concepts that score differently": change.rows_changed,
    }
    lines = [f"{title} ({len(items)}): {listing(items, limit=12)}" for title, items in lists.items() if items]
    lines += [] if change.rows_changed else ["Every shared concept scores the same."]
    lines += [
        f"Accuracy on task {task}: {figure(before, unit='%')} -> {figure(after, unit='%')}"
        for task, (before, after) in enumerate(change.accuracy, start=1)
    ]
    notable = [f"{own.name}: {text}" for own in change.classes_changed if (text := _class_changes(own))]
    if slight := len(change.classes_changed) - len(notable):
        notable.append(f"In {count(slight, 'class')} no weight moved by {_NOTABLE_WEIGHT}; --json has every change.")
    return lines + notable


def _class_changes(change: "ClassChange") -> str:
    sides = (("gained", change.gained), ("lost", change.lost))
    parts = [f"{verb} {text!r} ({w:.2f})" for verb, own in sides for text, w in own.items() if abs(w) >= _SLIGHT_WEIGHT]
    moved = ((text, old, new) for text, (old, new) in change.reweighted.items() if abs(new - old) >= _NOTABLE_WEIGHT)
    return "; ".join([*parts, *(f"{text!r} {old:.2f} -> {new:.2f}" for text, old, new in moved)])
