import csv
import json
import shutil
from pathlib import Path

import pytest
from pyarrow import parquet

from ccbm.data.tables import escape_for_spreadsheet
from tests.support.commands import cc, cc_json
from tests.support.photos import write_photos


@pytest.fixture
def photos(tmp_path):
    root = write_photos(tmp_path / "photos", ["fern", "sun"], count=2)
    shutil.move(root / "fern" / "0.png", root / "sun" / "=1+1.png")
    (root / "sun" / "empty.png").touch()
    return root


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_table_has_what_cc_predict_gives(trained, photos, tmp_path):
    model = trained.path / "model.onnx"
    expected = cc_json("predict", model, photos, "--top", 2)
    for suffix in ("csv", "jsonl", "parquet"):
        counts = cc_json("report", model, photos, "-o", tmp_path / f"out.{suffix}", "--top", 2)
        assert [counts[name] for name in ("images", "labelled", "correct", "skipped")] == [4, 4, 3, 1]
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert lines == [entry | {"truth": truth} for entry, truth in zip(expected, ["fern"] + ["sun"] * 4, strict=True)]
    table = parquet.read_table(tmp_path / "out.parquet")
    assert [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()] == lines
    assert json.loads(table.schema.metadata[b"provenance"])["task"] == 3
    *rows, failed = read_csv(tmp_path / "out.csv")
    assert failed["error"] == "the file is empty"
    for row, line in zip(rows, lines[:-1], strict=True):
        names = [reason["name"] for reason in line["concepts"]] + ["", ""]
        assert [row["label"], row["concept_1"], row["concept_2"]] == [line["label"], *names[:2]]
        terms = [float(row[name] or 0) for name in ("contribution_1", "contribution_2", "remainder", "bias")]
        assert sum(terms) == pytest.approx(float(row["logit"]), abs=1e-3)


def test_a_file_name_is_no_formula_in_a_spreadsheet(trained, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos / "sun")
    cc_json("report", trained.path / "model.onnx", "=1+1.png", "-o", tmp_path / "out.csv")
    assert read_csv(tmp_path / "out.csv")[0]["path"] == "'=1+1.png"


@pytest.mark.parametrize("name", ["=A1", "+1", "-x", "@SUM(1)", " =1", "\tx", "007", "1e5", "3/4", "MARCH1", "TRUE"])
def test_names_that_a_spreadsheet_would_change_are_marked_as_text(name):
    assert escape_for_spreadsheet(name) == f"'{name}"


@pytest.mark.parametrize("value", ["Lemon", "3 dots", "mayonnaise", "42", -1.5])
def test_other_values_are_left_alone(value):
    assert escape_for_spreadsheet(value) == value


def test_photos_can_be_left_out(trained, photos, tmp_path):
    for flags, count in (([], 4), (["--no-photos"], 0)):
        cc_json("report", trained.path / "model.onnx", photos, "-o", tmp_path / "report.html", *flags)
        assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == count


@pytest.mark.parametrize("suffix", ["html", "csv", "jsonl", "parquet"])
def test_a_failed_report_leaves_the_old_one(trained, photos, tmp_path, suffix):
    (path := tmp_path / f"report.{suffix}").write_text("old")
    for data, flags in ((photos / "sun" / "empty.png", []), (photos, ["--strict"])):
        result = cc("report", trained.path / "model.onnx", data, "-o", path, *flags)
        assert (result.status, path.read_text()) == (2, "old")
        assert "empty.png" in result.err


def test_a_list_beside_the_photos_gives_the_truth(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained.path / "test" / "sun", "contest/images")
    Path("contest/labels.csv").write_text("id,label\n0,0\n1,1")
    Path("contest/classes.txt").write_text("sun\nlake")
    counts = cc_json("report", trained.path / "model.onnx", "contest", "-o", "report.csv")
    assert (counts["labelled"], counts["correct"]) == (2, 1)
