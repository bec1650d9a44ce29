"""The page "A year in a shop", command by command."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ccbm import Predictor, Project
from tests.support.commands import cc
from tests.support.onnx_checks import assert_adds_up, open_plain, run
from tests.support.photos import COLOURS, photo

PAGE = Path(__file__).parents[2] / "docs" / "tutorial" / "year.md"
LOOKS = {"Tomato": "cherry", "Milk": "snow", "Lemon": "sun", "Lime": "fern", "Plum": "plum", "Blueberry": "lake"}
# The label of each look at the end of a month, where it differs from the month before.
LABELS = {
    "January": {"Tomato": "Tomato", "Milk": "Milk"},
    "February": {"Lemon": "Lemon", "Lime": "Lime"},
    "March": {"Plum": "Plum"},
    "April": {"new carton": "Milk"},
    "May": {"Milk": "Whole milk", "new carton": "Whole milk"},
    "June": {"Lemon": "Citrus", "Lime": "Citrus"},
    "July": {"Plum": None},
    "August": {"Blueberry": "Blueberry"},
    "September": {"Plum": "Plum"},
    "October": {},
    "November": {"Liquorice": "Liquorice"},
    "December": {},
}


def picture(look, seed):
    if look in LOOKS:
        return photo(LOOKS[look], seed)
    noise = np.asarray(photo("cherry", f"{look}{seed}")) - np.array(COLOURS["cherry"])
    colour = {"new carton": (150, 235, 240), "Liquorice": (25, 25, 25)}[look]
    return Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8))


def fill_inbox(inbox):
    months = {
        "january": ["Tomato", "Milk"],
        "february": ["Lemon", "Lime"],
        "march": ["Plum"],
        "november": ["Liquorice"],
    }
    folders = {f"{month}/{name}": name for month, names in (months | {"stocktake": LOOKS}).items() for name in names}
    for folder, look in (folders | {"april/Milk": "new carton", "august/Aubergine": "Blueberry"}).items():
        (inbox / folder).mkdir(parents=True)
        for index in range(10):
            picture(look, f"{folder}{index}").save(inbox / folder / f"{index}.png")
    rows = ["Deliveries in March", "Path;Label", *(f"Plum\\{index}.png;Plum" for index in range(10))]
    (inbox / "march" / "list.csv").write_text("\r\n".join(rows), "utf-16")
    picture("Tomato", "query").save(inbox / "query.png")


@pytest.mark.slow
def test_twelve_months(new_project, tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path / "shop").path)
    settings = Path("ccbm.toml")  # A random encoder sees nothing in words, so it cannot judge them.
    settings.write_text(re.sub(r"(similarity) = .*", r"\1 = 0.999", settings.read_text()).replace("= 0.25", "= 0.0"))
    concepts = {"Tomato": ["red skin", "a price sticker", "round"], "Milk": ["a carton", "a white cap", "tall"]}
    Path("concepts.json").write_text(json.dumps(concepts))
    fill_inbox(Path("inbox"))
    shell = {"rm": lambda _, path: shutil.rmtree(path), "mv": shutil.move, "cd": monkeypatch.chdir}
    months = re.findall(r"\*\*(\w+)\.\*\*.*?```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert [month for month, _ in months] == list(LABELS)

    expected, scores, said = {}, np.empty((1, 0)), {}
    for month, commands in months:
        for program, *arguments in map(shlex.split, commands.splitlines()):
            if program == "cc":
                result = cc(*arguments)
                assert result.status == 0, (month, arguments, result.err)
                said[" ".join(arguments)] = result.out
            else:
                shell[program](*arguments)
        expected |= LABELS[month]
        model = Predictor("model.onnx")
        for look, label in expected.items():
            found = model.predict(picture(look, "unseen")).label
            assert found == label if label else found != look, (month, look)
        outputs = run(open_plain(Path("model.onnx")), np.asarray(picture("Tomato", "fixed"))[None])
        assert_adds_up(outputs)
        np.testing.assert_allclose(outputs["concept_scores"][:, : scores.shape[1]], scores, atol=1e-5)
        scores = outputs["concept_scores"]

    assert model.classes == ["Whole milk", "Tomato", "Citrus", "Lime", "Plum", "Blueberry", "Liquorice"]
    assert "a green stalk" in model.metadata.class_concepts["Tomato"]
    assert "a price sticker" in set(model.concepts) - set(model.metadata.class_concepts["Tomato"])
    rows = list(csv.DictReader((tmp_path / "stocktake.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] == row["truth"] for row in rows] == [True] * 60
    assert "estimated" in said["cbm eval"]
    assert Project().evaluate().purged == [1, 2, 3, 4, 8, 12]
    assert not [path for path in Path().rglob("*") if path.is_file() and b"inbox" in path.read_bytes()]
