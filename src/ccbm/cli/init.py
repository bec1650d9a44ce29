"""`cc init`: start a project."""

from pathlib import Path
from typing import Annotated

from typer import Typer

import ccbm
from ccbm.cli import flags
from ccbm.cli.base import Invocation, Panel, command
from ccbm.cli.console import Result
from ccbm.cli.flags import PathArgument
from ccbm.cli.status import project_to_json

app = Typer()


@command(app, "init", "cc init shop --backbone timm/resnet18.a1_in1k", panel=Panel.START)
def init(
    invocation: Invocation,
    folder: Annotated[Path | None, PathArgument(metavar="DIR", help="Its folder (default: the current one).")] = None,
    encoder: flags.Encoder = None,
    backbone: flags.Backbone = None,
) -> Result:
    """Start a project."""
    project = ccbm.Project.create(folder or invocation.project_folder(), encoder=encoder, backbone=backbone)
    text = f"Started a project in {project.path} with {project.encoder}.\nNext: cc tasks add DATA"
    return Result(project_to_json(project), text)
