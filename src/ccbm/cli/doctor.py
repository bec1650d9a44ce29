"""`cc doctor`: check the install."""

from dataclasses import asdict

from typer import Typer

from ccbm.cli.base import Panel, command
from ccbm.cli.console import Result, table

app = Typer()


@command(app, "doctor", "cc doctor", panel=Panel.INSPECT)
def doctor() -> Result:
    """Show what will run where, and check the install."""
    from ccbm.doctor import diagnose

    diagnosis = diagnose()
    rows = ([place.work, place.device, place.library] for place in diagnosis.places)
    lines = [table(["work", "runs on", "with"], rows), diagnosis.driver]
    findings = {"Problem": diagnosis.problems, "Warning": diagnosis.warnings, "Hint": diagnosis.hints}
    lines += [f"{kind}: {text}" for kind, texts in findings.items() for text in texts]
    if not diagnosis.problems and not diagnosis.warnings:
        lines.append("No problem found.")
    return Result(asdict(diagnosis), "\n".join(lines), 2 if diagnosis.problems else 0)
