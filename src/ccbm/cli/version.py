"""`cc version`."""

from typer import Typer

import ccbm
from ccbm.cli.base import Panel, command
from ccbm.cli.console import Result

app = Typer()

VERSION_LINE = f"ccbm {ccbm.__version__}"


@command(app, "version", "cc version --json", panel=Panel.INSPECT)
def version() -> Result:
    """Show the version."""
    return Result({"version": ccbm.__version__}, VERSION_LINE)
