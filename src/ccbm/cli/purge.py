"""`cc purge`: forget a task's single images."""

from dataclasses import asdict
from typing import Annotated

from typer import Option, Typer

from ccbm.cli.base import Invocation, Panel, command
from ccbm.cli.console import Result

app = Typer()


@command(app, "purge", "cc purge --task 1", panel=Panel.CHANGE)
def purge(
    invocation: Invocation, task: Annotated[int, Option("--task", metavar="N", help="A learned task.")]
) -> Result:
    """Remove every trace of a task's single images."""
    summary = invocation.open_project().purge(task)
    removed, remains = ("".join(f"\n- {line}." for line in part) for part in (summary.removed, summary.remains))
    return Result(asdict(summary), f"Purged task {summary.task}. Removed:{removed}\nWhat remains:{remains}")
