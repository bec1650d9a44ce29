"""The page "Your first model", command by command, on the tiny models."""

import re
import shlex
from pathlib import Path

from ccbm import Predictor
from tests.support.commands import cc
from tests.support.server import serving

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial" / "first-model.md").read_text("utf-8")


def list_steps():
    """Each command of the page's console blocks, with the lines that are shown under it."""
    blocks = "".join(re.findall(r"(?s)```console\n(.*?)```", PAGE))
    steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", blocks)[1:]]
    return [(shlex.split(command), [line for line in shown if line != "..."]) for command, *shown in steps]


def without_figures(lines):
    """Mask what depends on the encoder, and the spacing that follows from it."""
    return [" ".join(re.sub(r"\d+\.\d+", "#", line).split()) for line in lines]


def test_its_commands_run_and_print_what_it_shows(new_project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ccbm.conceptbank.picker._LEAST_MERIT", -9)  # A random encoder bears no phrase out.
    # The demo goes on in a project that it finds beside its file of phrases, and so takes the tiny models.
    new_project(Path("ccbm-demo"), activation_quantile=0.0, class_similarity=0.999, duplicate_similarity=0.999)
    Path("ccbm-demo", "demo-concepts.txt").touch()
    (answers,) = re.findall(r"(?s)```csv\n(.*?)```", PAGE)
    Path("ccbm-demo", "answers.csv").write_text(answers)

    shown_labels = []
    for (program, *arguments), shown in list_steps():
        if program == "cd":
            monkeypatch.chdir(*arguments)
            continue
        result = cc(*arguments)
        assert result.status == 0, (arguments, result.err)
        printed = result.out.splitlines()
        if arguments[0] == "predict":  # A random encoder gives other labels and reasons.
            headline = re.compile(rf"{arguments[-1]}: (.+) \(\d+\.\d%\)")
            shown_labels.append(headline.match(shown[0])[1])
            assert {shown_labels[-1], headline.match(printed[0])[1]} <= set(Predictor("model.onnx").classes)
        else:
            assert without_figures(printed[: len(shown)]) == without_figures(shown)
    assert shown_labels == ["Alpha", "Theta", "Theta", "Orange star"]

    model = Predictor("model.onnx")
    taught = model.metadata.class_concepts["Theta"]
    assert taught
    assert set(taught) <= {"orange colour", "a star", "a plain solid fill"}
    (command,) = re.findall(r"(?m)^cc serve (.*)", PAGE)
    with serving(*command.split()) as server:
        image = Path("images", "test", "Theta", "01.png")
        assert server.post("/predict", content=image.read_bytes()).json()[0]["label"] == model.predict(image).label
