"""Every command line in the manuals of commits bec1d7a and aa20ca5 still works."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import torch
import torchvision

from ccbm import Project
from tests.released.manual import relax_filters, write_inputs, write_year
from tests.released.stored import FIXTURES
from tests.support import tiny
from tests.support.chat import completion, parts_of
from tests.support.commands import cc, parse
from tests.support.server import serving


def read_sections():
    """Return each section's lines, with what they must print or be parsed to."""
    parts = re.split(r"(?m)^\[([\w-]+)\]$", (FIXTURES / "released-commands.txt").read_text())
    return {
        name: re.findall(r"(?m)^(\w.*?)(?:  #[>=] (.*))?$", body)
        for name, body in zip(parts[1::2], parts[2::2], strict=True)
    }


SECTIONS = read_sections()
PARSED = SECTIONS.pop("parsed") + SECTIONS.pop("parsed-aa20ca5")
STARTING_POINTS = {
    "README": "inputs",
    "starting": "inputs",
    "steps": "empty",
    "checking": "learned",
    "catalogue": "learned",
    "controller": "empty",
    "bench": "inputs",
    "year": "january",
    "serving": "inputs",
    "data": "empty",
    "learning": "empty",
    "strategies": "learned",
    "teaching": "learned",
}
# The other sections start processes or learn many tasks, and are marked slow.
QUICK = {"README", "starting", "steps", "checking", "catalogue", "controller", "README-aa20ca5", "data-aa20ca5"}


@pytest.fixture(scope="module")
def inputs(new_project, models, tmp_path_factory):
    """The files that the manual names, and an empty project `shop` on the tiny models."""
    root = tmp_path_factory.mktemp("manual")
    write_inputs(root, models.clip)
    tiny.hurry(new_project(root / "shop").path)
    relax_filters(root / "shop")
    settings = root / "shop" / "ccbm.toml"
    text = re.sub(r"(\[controller\][^[]*?)epochs = \d+", r"\1epochs = 1\nimage_size = 32", settings.read_text())
    settings.write_text(text)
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


@pytest.fixture(scope="module")
def january(inputs, tmp_path_factory):
    """An empty project with a year's photos in its folder `inbox`."""
    root = shutil.copytree(inputs / "shop", tmp_path_factory.mktemp("january") / "shop")
    write_year(root)
    return root


def reply(request):
    """Say yes to a question about photos, and otherwise propose concepts."""
    if any("yes or no" in text.lower() for text in parts_of(request, "text")):
        return completion("yes")
    return completion("- round shape\n- shiny skin\n- It has a smooth surface.")


def answer_questions(name):
    header, *rows = Path(name).read_text("utf-8-sig").splitlines()
    answered = [row + ("yes", "no")[index % 2] for index, row in enumerate(rows)]
    Path(name).write_text("\n".join([header, *answered]), "utf-8")


def open_review(arguments):
    """Run `cc review` until its page has come, and return what it printed."""
    command = [sys.executable, "-m", "ccbm", *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            for line in process.stdout:
                printed += line
                if line.rstrip().endswith("}"):
                    break
            assert httpx.get(json.loads(printed)["url"], trust_env=False, follow_redirects=True).status_code == 200
        finally:
            process.kill()
    return printed


def run_cc(arguments):
    """Run a command, and return what it printed."""
    if "mine.pt" in arguments:
        torch.save(torchvision.models.resnet18().state_dict(), "mine.pt")
    if arguments[0] == "review":
        return open_review(arguments)
    if arguments[0] == "serve":
        with serving(*arguments[1:], "--host", "127.0.0.1") as server:
            assert server.get("/health").status_code == 200, arguments
            return json.dumps(server.announced)
    result = cc(*arguments)
    assert result.status == 0, (arguments, result.err)
    if "-o" in arguments:
        assert Path(arguments[arguments.index("-o") + 1]).exists(), arguments
    return result.out


@pytest.mark.parametrize(
    "section", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in SECTIONS]
)
def test_a_section_runs(section, models, default_chat, request, tmp_path, monkeypatch):
    start = request.getfixturevalue(STARTING_POINTS[section.removesuffix("-aa20ca5")])
    monkeypatch.chdir(shutil.copytree(start, tmp_path / "shop"))
    default_chat.answer = reply
    stand_ins = {"TINY_ENCODER": models.clip, "TINY_NETWORK": models.backbone, "CHAT_URL": default_chat.url}
    steps = {
        "rm": lambda _, folder: shutil.rmtree(folder),
        "mv": shutil.move,
        "cd": monkeypatch.chdir,
        "answer": answer_questions,
    }
    for line, expected in SECTIONS[section]:
        if "LAST_TASK" in line:
            stand_ins["LAST_TASK"] = Project().status()[-1].task
        program, *arguments = (stand_ins.get(word, word) for word in shlex.split(line))
        if program == "cc":
            assert expected, line
            assert expected in run_cc(arguments), line
        else:
            steps[program](*arguments)


@pytest.mark.slow
def test_the_server_answers_the_requests_that_curl_makes(learned, tmp_path):
    lemon = (learned / "lemon.jpg").read_bytes()
    lime = (learned / "lime.jpg").read_bytes()
    with serving(shutil.copytree(learned, tmp_path / "shop"), "--inbox", tmp_path / "inbox") as server:
        both = server.post("/predict?top=3", files=[("images", ("lemon.jpg", lemon)), ("images", ("lime.jpg", lime))])
        # With --data-binary, curl calls any body a form.
        raw = server.post("/predict", content=lemon, headers={"Content-Type": "application/x-www-form-urlencoded"})
        reported = server.post("/inbox", files={"images": ("lime.jpg", lime)}, data={"label": "Lime"})
    assert [prediction["label"] for prediction in both.json()] == ["Lemon", "Lime"]
    assert [prediction["label"] for prediction in raw.json()] == ["Lemon"]
    assert reported.is_success
    assert [photo.label for photo in Project(tmp_path / "shop").labels.review(tmp_path / "inbox").reported()] == [
        "Lime"
    ]


@pytest.mark.parametrize(("line", "values"), PARSED, ids=[line[3:43] for line, _ in PARSED])
def test_a_line_that_cannot_run_here_is_parsed_to_its_values(line, values):
    parsed = parse(line.removeprefix("cc "))
    assert line.startswith(f"cc {parsed.command}")
    assert parsed.values == json.loads(values)
