import re

import pytest
import typer

from ccbm.cli.app import build_app
from ccbm.cli.base import Panel
from tests.support.commands import cc, parse


def walk(command, path=""):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, f"{path} {name}".strip())


PAGES = dict(walk(typer.main.get_command(build_app())))


def squeeze(text):
    """Drop colours, frames and spaces, which depend on the terminal."""
    return re.sub(r"\x1b\[[\d;]*m|[\s│|]", "", text)


@pytest.mark.parametrize("path", PAGES)
def test_a_page_shows_every_flag_and_an_example_that_parses(path):
    command, result = PAGES[path], cc(*path.split(), "-h")
    assert (result.status, result.err) == (0, "")
    page = squeeze(result.out)
    for parameter in command.params:
        if not parameter.hidden:
            assert parameter.help
            assert all(text in page for text in parameter.opts if text.startswith("-"))
            assert squeeze(parameter.help) in page
    examples = re.findall(r"(?m)^ +cc (.*)", command.epilog)
    assert examples
    for example in examples:
        assert squeeze(example) in page
        assert parse(example).command.startswith(path)


def test_the_commands_stand_in_panels():
    page = squeeze(cc("--help").out)
    places = [page.index(f"─{squeeze(panel)}─") for panel in Panel]
    assert places == sorted(places)
    assert all(command.rich_help_panel in list(Panel) for command in PAGES[""].commands.values())


def test_brackets_in_help_are_not_markup(monkeypatch):
    text = "Read [controller] and [/red]."
    monkeypatch.setattr("ccbm.cli.version.version.__doc__", text)
    assert squeeze(text) in squeeze(cc("--help").out)
    assert squeeze(text) in squeeze(cc("version", "--help").out)
