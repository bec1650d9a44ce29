"""`cc labels`: find wrong labels, and the photos that are worth labelling."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from ccbm.cli.base import Invocation, Panel, command, make_group
from ccbm.cli.console import Result, count, figure, table
from ccbm.cli.flags import PathArgument
from ccbm.errors import listing

app = make_group("labels", "Find wrong labels, and photos worth labelling.", Panel.CHANGE, "cc labels check")

_SHOWN = 20
_Top = Annotated[
    int | None, Option("--top", metavar="N", min=1, help=f"List N photos (default: {_SHOWN}, and all with --json).")
]


@command(app, "check", "cc labels check --top 50")
def check(invocation: Invocation, top: _Top = None) -> Result:
    """List the training labels that look wrong, worst first."""
    suspects = invocation.open_project().labels.check()
    if not suspects:
        return Result([], "No training label looks wrong.")
    shown = suspects[: top or _SHOWN]
    lines = [
        table(["label", "suggested", "photo"], ([s.label, s.suggested, s.path] for s in shown)),
        f"These are the worst {len(shown)} of {count(len(suspects), 'doubtful label')}. Some will be right.",
        "To confirm or correct them, run: cc review",
    ]
    return Result(list(map(asdict, suspects[:top])), "\n".join(lines))


@command(app, "next", "cc labels next photos/unsorted")
def next_labels(
    invocation: Invocation,
    data: Annotated[Path, PathArgument(metavar="DATA", help="A folder of photos, Parquet files or an .npz file.")],
    top: _Top = None,
) -> Result:
    """List the photos whose labels would help most, and groups that may be new classes."""
    found = invocation.open_project().labels.next(data)
    value = {"photos": list(map(asdict, found.photos[:top])), "groups": found.groups}
    if not found.photos:
        return Result(value, f"{data} has no photo that is new to the project.")
    shown = found.photos[: top or _SHOWN]
    rows = (
        [p.guess + " (unknown)" * p.unknown, figure(100 * p.probability, 0, "%"), p.runner_up or "-", p.path]
        for p in shown
    )
    lines = [
        table(["guess", "probability", "or", "photo"], rows),
        f"These are the most helpful {len(shown)} of {count(len(found.photos), 'photo')}.",
        *(f"Perhaps a new class, {count(len(group), 'photo')}: {listing(group, limit=3)}" for group in found.groups),
        "To label them, run: cc review DATA",
    ]
    return Result(value, "\n".join(lines))
