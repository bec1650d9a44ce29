"""`cc forget`: take photos out of a project and its models."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ccbm.cli.base import Invocation, Panel, command
from ccbm.cli.console import Result, bullets, confirmation

app = Typer()


@command(
    app,
    "forget",
    "cc forget photos/lemon/17.jpg",
    "cc forget requests.txt",
    "cc forget --class Lemon",
    panel=Panel.CHANGE,
)
def forget(
    invocation: Invocation,
    photos: Annotated[
        list[str] | None,
        Argument(metavar="PHOTO...", help="A photo's file or recorded path, a folder, or a list of photos."),
    ] = None,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME", help="All photos of this class. It may be repeated.")
    ] = None,
) -> Result:
    """Take photos out of the project and all its models, as if they had never been given."""
    project = invocation.open_project()
    receipt = project.forget(photos or None, classes=classes or (), confirm=confirmation("Forget them all the same?"))
    lines = [
        f"Forgot {receipt.photos} {'photo' if receipt.photos == 1 else 'photos'}. Removed:{bullets(receipt.removed)}"
    ]
    lines += [f"Models:{bullets(receipt.models)}", f"What remains:{bullets(receipt.remains)}"]
    return Result(asdict(receipt), "\n".join(lines))
