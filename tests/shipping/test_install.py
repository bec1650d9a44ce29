"""The README's commands with the real models, after an install from a wheel or a git URL in a fresh environment."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import serving

pytestmark = [pytest.mark.real, pytest.mark.slow]
ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
MARCH = ("Kiwi", "Aubergine")
APRIL = ("Carrots", "Cucumber")
# The guides' next steps, which need parts of the package that the README's commands do not.
FURTHER_COMMANDS = [
    "cc run photos/april --test photos/held-out --project shop",
    "cc predict shop/model.onnx kiwi.jpg --where -o why.png",
    "cc concepts questions -o questions.csv --project shop",
    "cc concepts teach questions.csv --project shop",
    "cc classes add Kumquat --project shop",
    "cc cbm audit --project shop",
    "cc purge --task 1 --project shop",
]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    assert "Traceback" not in result.stderr
    return result.stdout


def uv(*arguments):
    """uv links packages from its cache, so that a second environment takes neither time nor space."""
    return run(sys.executable, "-m", "uv", "--quiet", *arguments)


def git(*arguments):
    return run("git", "-C", ROOT, *arguments).splitlines()


def wheel(folder):
    uv("build", "--out-dir", folder, ROOT)  # By way of the source archive.
    return next(folder.glob("*.whl")), git("ls-files", "src")


def git_url(folder):
    """This installs the last commit, without any later change."""
    return f"git+{ROOT.as_uri()}@{git('rev-parse', 'HEAD')[0]}", git("ls-tree", "-r", "--name-only", "HEAD", "src")


@pytest.fixture(params=[wheel, git_url])
def python(request, shared, tmp_path, monkeypatch):
    """The Python of a fresh environment that is active, in an empty folder, and has every file of the package."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    environment = tmp_path / "environment"
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    source, files = request.param(tmp_path / "dist")
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, source)
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=os.pathsep)
    (site,) = environment.glob("lib/*/site-packages")
    assert [file for file in files if not (site / file.removeprefix("src/")).is_file()] == []
    yield environment / "bin" / "python"
    shutil.rmtree(environment)


def lay_out_photos(grocery):
    for folder, split, classes, count in (
        ("march", "train", MARCH, 6),
        ("held-out", "test", APRIL, 2),
        ("april", "train", APRIL, 6),
    ):
        for name in classes:
            (target := Path("photos", folder, name)).mkdir(parents=True)
            for photo in sorted((grocery / split / name).iterdir())[:count]:
                shutil.copy(photo, target)
    shutil.copy(max((grocery / "test" / "Kiwi").iterdir()), "kiwi.jpg")


def answer_questions(path):
    """The answers are arbitrary, since only the command is on trial."""
    header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:-1], "no" if n % 3 else "yes"] for n, row in enumerate(rows))])


def test_the_readme_s_commands_run(python, shared):
    lay_out_photos(shared / "grocery" / "photos")
    *first_commands, serve = re.findall(r"(?m)^cc .*", README)
    commands = [shlex.split(line, comments=True) for line in [*first_commands, *FURTHER_COMMANDS, serve]]
    said = {}
    for command in commands:
        if command[1] == "serve":
            with serving(*command[2:], python=python) as server:
                said["serve"] = server.post("/predict", content=Path("kiwi.jpg").read_bytes()).json()[0]["label"]
                assert set(server.get("/model").json()["classes"]) == {*MARCH, *APRIL, "Kumquat"}
                assert [server.get(route).status_code for route in ("/", "/docs")] == [200, 200]
            continue
        said[command[1]] = run(*command)
        if command[1:3] == ["concepts", "questions"]:
            answer_questions(Path("questions.csv"))
    assert said["predict"].startswith("kiwi.jpg: Kiwi (")
    assert Path("ccbm-demo", "model.onnx").is_file()
    assert said["serve"] == "Kiwi"
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")
    (program,) = re.findall(r"(?s)```python\n(.*?)```", README)
    assert run(python, "-c", program).startswith("Kiwi [")
    assert run("ccbm", "version") == run("cc", "version")
