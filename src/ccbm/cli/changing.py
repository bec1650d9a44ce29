"""Commands for a catalogue that changes."""

from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

from ccbm.cli.console import Console, Result, table
from ccbm.cli.options import open_project
from ccbm.errors import listing

if TYPE_CHECKING:
    from ccbm.project import Project


def list_classes(options: Namespace, console: Console) -> Result:
    found = open_project(options, console).list_classes()
    rows = (
        [
            c.id,
            c.name,
            c.task,
            f"merged into {c.merged_into}" if c.merged_into else "retired" if c.retired else "in use",
        ]
        for c in found
    )
    return Result(list(map(asdict, found)), table(["id", "class", "task", "state"], rows))


def rename(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    return _changed(project, project.rename_class(options.name, options.new_name))


def merge(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    return _changed(project, project.merge_classes(options.names, options.into))


def retire(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    return _changed(project, project.retire_classes(options.names))


def restore(options: Namespace, console: Console) -> Result:
    project = open_project(options, console)
    return _changed(project, project.restore_classes(options.names))


def _changed(project: "Project", task: int) -> Result:
    change = project.status()[task - 1].change
    text = f"Task {task} {change}.\nExported files do not change. Next: cc cbm export -o model.onnx"
    return Result({"task": task, "change": change}, text)


def roll_back(options: Namespace, console: Console) -> Result:
    done = open_project(options, console).roll_back(options.task)
    lines = [f"Task {done.task} is the last."]
    lines += [f"Moved task {listing(done.undone, limit=20)} to {done.folder}."] if done.undone else []
    lines += [f"Wrote {done.model} again."] if done.model else []
    return Result(asdict(done), "\n".join([*lines, "Other exported files and reports do not change."]))


def purge(options: Namespace, console: Console) -> Result:
    done = open_project(options, console).purge(options.task)
    removed, remains = ("".join(f"\n- {line}." for line in part) for part in (done.removed, done.remains))
    return Result(asdict(done), f"Purged task {done.task}. Removed:{removed}\nWhat remains:{remains}")
