"""The typer application, which joins the commands' files."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ccbm.cli import (
    bench,
    cache,
    cbm,
    classes,
    concepts,
    controller,
    demo,
    doctor,
    init,
    predict,
    purge,
    report,
    run,
    serve,
    status,
    tasks,
    version,
)
from ccbm.cli.base import RootGroup, format_examples

app = typer.Typer(
    cls=RootGroup,
    help="Image classifiers that give their reasons and keep learning.\n\n"
    "Calls of cc that are not listed here go on to the C compiler. ccbm is this program without that.",
    epilog=format_examples("cc demo", "cc run photos/march --project shop", "cc predict shop/model.onnx lemon.jpg"),
    context_settings={"help_option_names": ["--help", "-h"]},
    pretty_exceptions_enable=False,  # They can show local variables, and with them an API key.
)
for module in (  # In the order of the help page.
    *(run, demo, init),
    *(tasks, concepts, cache, cbm, controller, bench),
    *(classes, purge),
    *(predict, report, serve),
    *(status, doctor, version),
):
    app.add_typer(module.app, rich_help_panel=module.app.rich_help_panel)


def _show_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        print(version.VERSION_LINE, flush=True)
        raise typer.Exit


@app.callback()
def _declare_root_flags(
    show_version: Annotated[
        bool, typer.Option("--version", hidden=True, is_eager=True, callback=_show_version)
    ] = False,
) -> None:
    """Declare `--version`. It is hidden because `cc --version` goes to the compiler."""


def dispatch(arguments: list[str]) -> int:
    """Run the command that the arguments name, or answer a shell's request for completions. Return the status."""
    root = typer.main.get_command(app)
    program = "ccbm" if Path(sys.argv[0]).stem == "ccbm" else "cc"
    if not arguments and os.environ.get(f"_{program.upper()}_COMPLETE"):
        root.main([], program)  # Answers and exits.
    # `root.main` would also run a command, but with other exit codes for a broken pipe and no word on an interrupt.
    with root.make_context(program, arguments) as context:
        exit_status: int = root.invoke(context)
    return exit_status
