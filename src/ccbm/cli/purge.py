"""`cc purge`: remove a task's single images."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ccbm.cli.base import Invocation, Panel, command
from ccbm.cli.console import Result, bullets, confirmation
from ccbm.cli.flags import PathOption

app = Typer()


@command(app, "purge", "cc purge --task 1", "cc purge --task 4 --undone", panel=Panel.CHANGE)
def purge(
    invocation: Invocation,
    task: Annotated[int, Option("--task", metavar="N", help="A learned or rolled-back task.")],
    undone: Annotated[bool, Option("--undone", help="Purge the rolled-back task N, and not the present one.")] = False,
    inbox: Annotated[
        Path | None,
        PathOption("--inbox", metavar="DIR", help="Also purge this inbox, if the project does not know it."),
    ] = None,
) -> Result:
    """Remove a task's photos for good, and keep what its classes learned."""
    ask = confirmation("Purge all the same?")
    summary = invocation.open_project().purge(task, undone=undone, confirm=ask, inbox=inbox)
    removed, remains = map(bullets, (summary.removed, summary.remains))
    return Result(asdict(summary), f"Purged task {summary.task}. Removed:{removed}\nWhat remains:{remains}")
