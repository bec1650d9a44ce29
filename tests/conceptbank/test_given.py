"""Concepts and answers that a program holds in memory."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ccbm import CcbmError
from ccbm.conceptbank.given import is_about_rows, read_answers, read_concepts

CONCEPTS = {"fern": ["green fronds", "thin stems"], "sun": ["a yellow disc"]}
PAIRS = pd.DataFrame([(name, phrase) for name in CONCEPTS for phrase in CONCEPTS[name]], columns=["class", "concept"])


def meanings(rows):
    return [(row.class_name, row.path, row.concept, row.yes) for row in rows]


@pytest.mark.parametrize(
    "concepts",
    [
        {name: np.array(phrases) for name, phrases in CONCEPTS.items()},
        {name: set(phrases) for name, phrases in CONCEPTS.items()},
        {name: [f"- {phrase} " for phrase in phrases * 2] for name, phrases in CONCEPTS.items()},
        PAIRS,
        PAIRS.set_index("class"),
        PAIRS.set_index("class")["concept"],
        PAIRS.groupby("class")["concept"].apply(list),
        PAIRS.groupby("class").agg(list),
    ],
    ids=range(8),
)
def test_every_form_of_concepts_reads_alike(concepts):
    assert read_concepts(concepts, ()) == CONCEPTS


@pytest.mark.parametrize("form", [list, set, pd.Series, np.array, pd.DataFrame])
def test_phrases_without_classes_are_a_list(form):
    assert read_concepts(form(CONCEPTS["fern"]), ()) == CONCEPTS["fern"]


@pytest.mark.parametrize(
    ("concepts", "message"),
    [
        ({"sun": []}, "^concepts holds no concepts"),
        ({"sun": ["round", 3]}, "^concepts: 'sun' must be a list of phrases"),
        ({"sun": "round"}, "In place of a list, it has the str 'round'"),
        (["x" * 1001], "^concepts: 'x+'... is past a limit"),
        (pd.DataFrame({"round": [1], "flat": [0]}, index=["sun"]), r"holds answers: project\.teach"),
    ],
    ids=range(5),
)
def test_a_fault_in_concepts_names_the_argument(concepts, message):
    with pytest.raises(CcbmError, match=message):
        read_concepts(concepts, ())


@pytest.mark.parametrize(
    "answers",
    [
        {("sun", "round"): True, ("fern", " round"): np.False_},
        {"sun": ["round"], "fern": {"round": 20}},
        {"sun": pd.Series({"round": 1, "flat": np.nan}), ("fern", "round"): "no"},
        pd.DataFrame({"class": ["sun", "fern", "lake"], "concept": "round", "answer": [True, False, None]}),
        pd.DataFrame({"round": [1, 0, np.nan]}, index=["sun", "fern", "lake"]),
        pd.DataFrame({"label": ["sun", "fern", None], "round": pd.array([True, False, None], "boolean")}),
    ],
    ids=range(6),
)
def test_every_form_of_answers_reads_alike(answers):
    rows = read_answers(answers, "answers", False)
    assert meanings(rows) == [("sun", None, "round", True), ("fern", None, "round", False)]
    assert rows[0].place == "answers, row 0"


def test_a_path_is_read_as_a_file(tmp_path):
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False)
    assert read_concepts(str(tmp_path / "pairs.csv"), ()) == CONCEPTS
    from_file = read_answers(str(tmp_path / "pairs.csv"), "answers", True)
    assert len(from_file) == 3
    assert meanings(from_file) == meanings(read_answers(PAIRS, "answers", True))


def test_rows_are_about_the_photos_that_are_given():
    rows = read_answers(pd.DataFrame({"round": [True, False]}), "answers", False, ["a.png", "b.npz#1"])
    assert meanings(rows) == [(None, "a.png", "round", True), (None, "b.npz#1", "round", False)]


@pytest.mark.parametrize(
    ("answers", "paths", "message"),
    [
        (pd.DataFrame({"class": ["sun", "fern"], "round": [None, "maybe"]}), None, "^truth, row 1, column 'round'"),
        (pd.DataFrame({"round": [True]}), None, "^truth has no column 'class' or 'path'"),
        (PAIRS, None, "^truth has no column 'answer'"),
        ({("sun", "round"): "no"}, None, "^truth must map .* to True or False"),
        ({("sun", "round", "flat"): True}, None, "^truth must map .* to True or False"),
        ({"sun": "round"}, None, "It maps 'sun' to the str 'round'"),
        ([True], None, "^truth is a path, a DataFrame or a dict"),
        ({"sun": ["round"]}, ["a.png"], "^With about=, truth is a DataFrame"),
        (PAIRS, ["a.png"], "^truth has 3 rows, and about has 1"),
    ],
    ids=range(9),
)
def test_a_fault_in_answers_names_the_argument(answers, paths, message):
    with pytest.raises(CcbmError, match=message):
        read_answers(answers, "truth", False, paths)


def test_a_table_is_about_rows_unless_it_names_classes_or_concepts():
    assert is_about_rows(pd.DataFrame({"round": [1, 0]}), rows=2, classes=2)
    assert is_about_rows(pd.DataFrame({"label": ["sun", "sun", "fern"], "round": 1}), rows=3, classes=2)
    assert not is_about_rows(pd.DataFrame({"round": [1, 0]}, index=["sun", "fern"]), rows=2, classes=2)
    assert not is_about_rows(PAIRS, rows=3, classes=2)


def test_dicts_need_no_pandas():
    program = (
        "import sys; from ccbm.conceptbank.given import read_answers, read_concepts;"
        "read_concepts({'sun': ['round']}, ()); read_answers({'sun': ['round']}, 'answers', False);"
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
