"""The typer application, which joins the commands' files."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from ccbm.cli.base import Group, format_examples
from ccbm.cli.version import VERSION_LINE

# In the order of the help page. Each is a module beside this one, with an `app`.
COMMANDS = (
    *("run", "demo", "init"),
    *("tasks", "concepts", "cache", "cbm", "controller", "bench"),
    *("classes", "labels", "review", "purge", "forget"),
    *("predict", "report", "serve"),
    *("status", "doctor", "version"),
)


def _show_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        print(VERSION_LINE, flush=True)
        raise typer.Exit


def _declare_root_flags(
    version: Annotated[bool, typer.Option("--version", hidden=True, is_eager=True, callback=_show_version)] = False,
) -> None:
    """Declare `--version`. It is hidden because `cc --version` goes to the compiler."""


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    """Build the application with the named commands and groups."""
    app = typer.Typer(
        cls=Group,
        callback=_declare_root_flags,
        help="Image classifiers that give their reasons and keep learning.\n\n"
        "Calls of cc that are not listed here go on to the C compiler. ccbm is this program without that.",
        epilog=format_examples("cc demo", "cc run photos/march --project shop", "cc predict shop/model.onnx lemon.jpg"),
        context_settings={"help_option_names": ["--help", "-h"]},
        pretty_exceptions_enable=False,  # They can show local variables, and with them an API key.
    )
    for name in commands:
        part: typer.Typer = import_module(f"ccbm.cli.{name}").app
        app.add_typer(part, rich_help_panel=part.rich_help_panel)
    return app


def dispatch(arguments: list[str]) -> int:
    """Run the command that the arguments name, or answer a shell's request for completions. Return the status."""
    # Reading every command's signature takes a tenth of a short call's time.
    needed = arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS
    root = typer.main.get_command(build_app(needed))
    program = "ccbm" if Path(sys.argv[0]).stem == "ccbm" else "cc"
    if not arguments and os.environ.get(f"_{program.upper()}_COMPLETE"):
        root.main([], program)  # Answers and exits.
    # `root.main` would also run a command, but with other exit codes for a broken pipe and no word on an interrupt.
    with root.make_context(program, arguments) as context:
        status: int = root.invoke(context)
    return status
