"""MkDocs hooks that generate the references of the commands and the Python API, and bring in files beside `docs/`."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import ccbm
from ccbm.cli.app import build_app

ROOT = Path(__file__).parents[1]
# Each has the same path in the site as in the repository.
OUTSIDE_DOCS = ("CHANGELOG.md", "examples/javascript/README.md", "examples/arrays_to_explanations.ipynb")
_LINK = re.compile(r"\[([^\]]*)\]\(([^)#:\s]+)(#[^)\s]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the changelog and the examples to the site."""
    for path in OUTSIDE_DOCS:
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Fit a page's links to the site, and put the generated text in place of its marker and all that follows."""
    for marker, generate in (("<!-- commands -->", describe_commands), ("<!-- api -->", describe_api)):
        if marker in markdown:
            markdown = markdown.partition(marker)[0] + generate()
    return _LINK.sub(lambda link: _fit_link(link, page.file), markdown)


def _fit_link(link: re.Match[str], page: File) -> str:
    """Turn a link that works in the repository into one that works in the site. A source file is only named."""
    text, path, anchor = link.groups("")
    target = (Path(page.abs_src_path).parent / path).resolve()
    if not target.exists():
        return link[0]  # MkDocs reports it.
    in_repository = target.relative_to(ROOT.resolve()).as_posix()
    if not in_repository.startswith("docs/") and in_repository not in OUTSIDE_DOCS:
        return text
    in_site = posixpath.relpath(in_repository.removeprefix("docs/"), posixpath.dirname(page.src_uri) or ".")
    return f"[{text}]({in_site}{anchor})"


def describe_commands() -> str:
    """Describe every command in Markdown, from the same declarations as its help."""
    root = typer.main.get_command(build_app())
    common = {parameter.name for parameter in root.params}
    parts = ["## cc", _tabulate_parameters(root.params, "Flag"), _tabulate_commands("cc", root)]
    for name, command in root.commands.items():
        parts.extend(_describe_command(f"cc {name}", command, common))
    return "\n\n".join(parts) + "\n"


def _describe_command(path: str, command: Any, common: set[str]) -> Iterator[str]:
    yield f"{'#' * len(path.split())} {path}"
    yield _escape(command.help)
    if hasattr(command, "commands"):
        yield _tabulate_commands(path, command)
        for name, child in command.commands.items():
            yield from _describe_command(f"{path} {name}", child, common)
        return
    examples = re.findall(r"(?m)^ +(cc .*)", command.epilog or "")
    if examples:
        yield "\n".join(["```sh", *examples, "```"])
    panels: dict[str, list[Any]] = {"Argument": [], "Flag": []}
    for parameter in command.params:
        if parameter.name not in common:
            usual = "Argument" if parameter.param_type_name == "argument" else "Flag"
            panels.setdefault(parameter.rich_help_panel or usual, []).append(parameter)
    for panel, parameters in panels.items():
        if not parameters:
            continue
        if panel not in ("Argument", "Flag"):
            yield f"**{_escape(panel)}**"
        yield _tabulate_parameters(parameters, "Argument" if panel == "Argument" else "Flag")


def _tabulate_commands(path: str, group: Any) -> str:
    rows = ["| Command | Does |", "|---|---|"]
    for name, command in group.commands.items():
        anchor = f"{path} {name}".replace(" ", "-")
        rows.append(f"| [`{path} {name}`](#{anchor}) | {_escape(command.help.splitlines()[0])} |")
    return "\n".join(rows)


def _tabulate_parameters(parameters: list[Any], heading: str) -> str:
    rows = [f"| {heading} | Meaning |", "|---|---|"]
    for parameter in parameters:
        if not parameter.hidden:
            rows.append(f"| `{_spell(parameter)}` | {_explain(parameter)} |")
    return "\n".join(rows)


def _spell(parameter: Any) -> str:
    """Write a parameter as it is typed, such as `--top K` or `[DIR]`."""
    if parameter.param_type_name == "argument":
        name = parameter.metavar + ("..." if parameter.nargs == -1 else "")
        return name if parameter.required else f"[{name}]"
    flags = ", ".join(parameter.opts)
    return f"{flags} {parameter.metavar}" if parameter.metavar else flags


def _explain(parameter: Any) -> str:
    text = _escape(parameter.help)
    default = parameter.default
    if parameter.required and parameter.param_type_name == "option":
        return f"{text} Required."
    if default is None or default is False:
        return text
    values = default if isinstance(default, list | tuple) else [default]
    return f"{text} The default is `{' '.join(map(str, values))}`."


def _escape(text: str) -> str:
    """Turn plain help into Markdown for one line of a table, with its flags as code."""
    escaped = re.sub(r"([\\|*\[\]<])", r"\\\1", " ".join(text.split()))
    return re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"`\g<0>`", escaped)


def describe_api() -> str:
    """Ask mkdocstrings for the public names, and then for every type that they return."""
    package = griffe.load("ccbm", search_paths=[ROOT / "src"])
    public = [package[name].final_target for name in ccbm.__all__]
    parts = ["## Public names"]
    parts.extend(f"::: ccbm.{name}" for name in sorted(ccbm.__all__, key=lambda name: name != "Project"))
    parts.append("## Returned types")
    parts.append("Calls return these. Their attributes and methods are public, but the modules that hold them are not.")
    for result in sorted(_find_returned_types(package, public), key=lambda result: result.name):
        options = "show_root_full_path: false, merge_init_into_class: false"
        parts.append(f"::: {result.path}\n    options: {{{options}}}")
    return "\n\n".join(parts) + "\n"


def _find_returned_types(package: griffe.Module, public: list[griffe.Object]) -> list[griffe.Object]:
    """Follow the annotations of results and attributes from the public names to every class of ours that they reach."""
    seen = {member.path for member in public}
    waiting = list(public)
    found = []
    while waiting:
        for path in _list_annotated_names(waiting.pop()):
            if not path.startswith("ccbm."):
                continue
            target = package[path.removeprefix("ccbm.")]
            target = target.final_target if target.is_alias else target
            if target.is_class and target.path not in seen and not target.name.startswith("_"):
                seen.add(target.path)
                waiting.append(target)
                found.append(target)
    return found


def _list_annotated_names(owner: griffe.Object) -> Iterator[str]:
    """List the full names in what a function returns, or in what a class's public members return or hold."""
    members = owner.all_members.values() if owner.is_class else [owner]
    for member in members:
        if member.name.startswith("_") or not (member.is_function or member.is_attribute):
            continue
        if isinstance(member.annotation, griffe.Expr):
            for part in member.annotation.iterate(flat=True):
                if isinstance(part, griffe.ExprName):
                    yield part.canonical_path
