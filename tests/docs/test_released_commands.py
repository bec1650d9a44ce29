"""Every command line in the manual of release 0.1.0 still works."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import torchvision

from ccbm import Project
from tests.support import tiny
from tests.support.chat import completion
from tests.support.commands import cc, parse
from tests.support.photos import photo
from tests.support.server import serving

ROOT = Path(__file__).parents[2]
LOOKS = {"Lemon": "sun", "Lime": "fern", "Milk": "snow", "Plum": "plum", "Tomato": "cherry", "Water": "lake"}
CONCEPTS = {
    "Lemon": ["yellow peel", "small oval sticker"],
    "Lime": ["green peel", "pile of green apples", "pointed ends"],
    "Milk": ["a carton", "a white cap"],
    "Plum": ["purple skin", "a groove"],
    "Tomato": ["red skin", "a stalk"],
    "Water": ["a bottle", "a blue label"],
}


def read_sections():
    """Each section's command lines, with what they must print or be parsed to."""
    parts = re.split(r"(?m)^\[(\w+)\]$", (ROOT / "tests" / "fixtures" / "released-commands.txt").read_text())
    return {
        name: re.findall(r"(?m)^cc (.*?)(?:  #[>=] (.*))?$", body)
        for name, body in zip(parts[1::2], parts[2::2], strict=True)
    }


SECTIONS = read_sections()


def write_products(folder, names, count):
    for name in names:
        (folder / name).mkdir(parents=True)
        for index in range(count):
            photo(LOOKS[name], f"{folder.name}{index}").save(folder / name / f"{index}.png")


@pytest.fixture(scope="module")
def inputs(new_project, tmp_path_factory):
    """The files that the manual names, and an empty project `shop` on the tiny models."""
    root = tmp_path_factory.mktemp("manual")
    names = list(LOOKS)
    write_products(root / "train", names, 6)
    write_products(root / "test", names, 3)
    write_products(root / "photos" / "march", names[:2], 6)
    write_products(root / "photos" / "held-out", names[:2], 3)
    write_products(root / "photos" / "april", names[2:], 6)
    photo("sun", "query").save(root / "lemon.jpg")
    (root / "concepts.json").write_text(json.dumps(CONCEPTS))
    tiny.hurry(new_project(root / "shop").path)
    settings = root / "shop" / "ccbm.toml"  # A random encoder sees nothing in words, so it cannot judge them.
    text = re.sub(r"(similarity) = .*", r"\1 = 0.999", settings.read_text()).replace("= 0.25", "= 0.0")
    settings.write_text(re.sub(r"(\[controller\][^[]*?)epochs = \d+", r"\1epochs = 1\nimage_size = 32", text))
    return root


@pytest.fixture(scope="module")
def empty(inputs, tmp_path_factory):
    """The same files, in a folder that is itself an empty project."""
    root = shutil.copytree(inputs, tmp_path_factory.mktemp("empty") / "shop")
    return shutil.copytree(root / "shop", root, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def learned(empty, tmp_path_factory):
    """That project after five tasks."""
    root = shutil.copytree(empty, tmp_path_factory.mktemp("learned") / "shop")
    Project(root).run(root / "train", root / "test", file=root / "concepts.json", first=2, increment=1)
    return root


STARTING_POINTS = {
    "README": "inputs",
    "starting": "inputs",
    "steps": "empty",
    "checking": "learned",
    "catalogue": "learned",
    "controller": "empty",
    "bench": "inputs",
}


# A benchmark's worker takes long to start, and tests/bench runs the same flags.
@pytest.mark.parametrize(
    "section",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name == "bench" else [])
        for name in SECTIONS
        if name not in ("parsed", "year")
    ],
)
def test_a_section_runs(section, models, chat, request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.getfixturevalue(STARTING_POINTS[section]), tmp_path / "work"))
    chat.answer = lambda request: completion("- round shape\n- shiny skin\n- It has a smooth surface.")
    stand_ins = {"TINY_ENCODER": models.clip, "TINY_NETWORK": models.backbone, "CHAT_URL": chat.url}
    for line, expected in SECTIONS[section]:
        arguments = [stand_ins.get(word, word) for word in shlex.split(line)]
        if "mine.pt" in arguments:
            torch.save(torchvision.models.resnet18().state_dict(), "mine.pt")
        if arguments[0] == "serve":
            with serving(*arguments[1:], "--host", "127.0.0.1") as server:
                assert server.get("/health").status_code == 200, line
                printed = json.dumps(server.announced)
        else:
            result = cc(*arguments)
            assert result.status == 0, (line, result.err)
            printed = result.out
        assert expected, line
        assert expected in printed, line


@pytest.mark.parametrize(("line", "values"), SECTIONS["parsed"], ids=[line[:40] for line, _ in SECTIONS["parsed"]])
def test_a_line_that_cannot_run_here_is_parsed_to_its_values(line, values):
    parsed = parse(line)
    assert line.startswith(parsed.command)
    assert parsed.values == json.loads(values)


def test_the_year_s_lines_are_still_those_that_its_own_test_runs():
    """But for the export after each change, which the page no longer needs and the section `checking` runs."""
    page = set((ROOT / "docs" / "year.md").read_text().splitlines())
    assert {f"cc {line}" for line, _ in SECTIONS["year"]} - page == {"cc cbm export -o model.onnx"}
