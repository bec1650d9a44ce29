"""`cc classes`: change a catalogue's classes without their photos."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ccbm
from ccbm.cli import flags
from ccbm.cli.base import Invocation, Panel, command, make_group
from ccbm.cli.console import Result, table

if TYPE_CHECKING:
    from ccbm.workflow.classes import ClassStatus

app = make_group(
    "classes", "List, add, rename, merge or retire classes, without photos.", Panel.CHANGE, "cc classes retire Plum"
)

_ClassNames = Annotated[list[str], Argument(metavar="CLASS", help="One or more classes.")]


@command(app, "list", "cc classes list")
def list_classes(invocation: Invocation) -> Result:
    """Show every class with its id and state."""
    classes = invocation.open_project().list_classes()
    rows = ([c.id, c.name, c.task, _describe_state(c)] for c in classes)
    return Result(list(map(asdict, classes)), table(["id", "class", "task", "state"], rows))


def _describe_state(status: "ClassStatus") -> str:
    if status.merged_into:
        return f"merged into {status.merged_into}"
    return "retired" if status.retired else "in use, no photos" if status.without_photos else "in use"


@command(app, "add", 'cc classes add "Blood orange" Kumquat --from concepts.json')
def add(
    invocation: Invocation,
    names: Annotated[list[str], Argument(metavar="NAME", help="One or more new classes, in plain words.")],
    file: flags.ConceptsFile = None,
    exact: flags.Exact = False,
    llm: flags.Llm = None,
    base_url: flags.BaseUrl = None,
    domain: flags.Domain = None,
    prompts: flags.Prompts = None,
    any_features: flags.AnyFeatures = False,
    concurrency: flags.Concurrency = None,
    timeout: flags.Timeout = None,
    max_tokens: flags.MaxTokens = None,
) -> Result:
    """Add classes by name alone. Photos of them may come later."""
    project = invocation.open_project()
    language_model = flags.build_language_model(
        llm, base_url, domain, prompts, any_features, concurrency, timeout, False, max_tokens
    )
    return _present_change(invocation, project, project.add_classes(names, file=file, llm=language_model, exact=exact))


@command(app, "rename", 'cc classes rename Milk "Whole milk"')
def rename(
    invocation: Invocation,
    name: Annotated[str, Argument(metavar="CLASS", help="The class.")],
    new_name: Annotated[str, Argument(metavar="NAME", help="Its new name.")],
) -> Result:
    """Give a class another name. The old one still works."""
    project = invocation.open_project()
    return _present_change(invocation, project, project.rename_class(name, new_name))


@command(app, "merge", "cc classes merge Lemon Lime --into Citrus")
def merge(
    invocation: Invocation,
    names: _ClassNames,
    into: Annotated[str, Option("--into", metavar="NAME", help="A known class, or a new name.")],
) -> Result:
    """Make one class of several."""
    project = invocation.open_project()
    return _present_change(invocation, project, project.merge_classes(names, into))


@command(app, "retire", "cc classes retire Plum Cherry")
def retire(invocation: Invocation, names: _ClassNames) -> Result:
    """Stop giving these labels, until they are restored."""
    project = invocation.open_project()
    return _present_change(invocation, project, project.retire_classes(names))


@command(app, "restore", "cc classes restore Plum")
def restore(invocation: Invocation, names: _ClassNames) -> Result:
    """Bring retired classes back."""
    project = invocation.open_project()
    return _present_change(invocation, project, project.restore_classes(names))


def _present_change(invocation: Invocation, project: "ccbm.Project", task: int) -> Result:
    change = project.status()[task - 1].change
    text = "\n".join([f"Task {task} {change}.", *invocation.suggest_export(project)])
    return Result({"task": task, "change": change}, text)
