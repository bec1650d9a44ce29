"""Data, concepts and answers that a program holds in memory."""

import numpy as np
import pandas as pd
import pytest

from ccbm import CcbmError
from ccbm.api.staging import Staging
from ccbm.conceptbank.answers.file import read_answers_file
from ccbm.conceptbank.sources.file import read_concepts_file
from ccbm.data.in_memory import as_image_file
from tests.support.arrays import CONCEPTS, embeddings, images
from tests.support.photos import snapshot

PAIRS = pd.DataFrame([(name, phrase) for name in CONCEPTS for phrase in CONCEPTS[name]], columns=["class", "concept"])


def stored(project):
    return b"".join(path.read_bytes() for path in project.path.rglob("*") if path.is_file())


def test_a_purge_takes_the_copies_of_its_own_images_and_rows_and_they_are_never_stored_again(project, caplog):
    (X, y), (photos, labels) = embeddings(["fern", "sun"], count=5), images(["lake"])
    project.add_tasks((X, y), increment=1)
    assert "2 of the 10 images are held out" in caplog.text
    project.add_task(([*photos, None], [*labels, "lake"]))
    assert "Skipped row 4 of data: an image is a path" in caplog.text
    project.build_concepts(concepts=CONCEPTS, exact=True)
    project.train()
    gone = [*(row.tobytes() for row in X[:5]), *map(as_image_file, photos)]
    assert all(content in stored(project) for content in gone)
    assert "The copies of 5 images or embeddings that a Python program gave" in project.purge(1).removed
    assert "your own files" not in " ".join(project.purge(3).remains)
    for again in ((X, y), (photos, labels)):
        with pytest.raises(CcbmError, match="The data has no new class and no new photo"):
            project.add_task(again)
    assert not any(content in stored(project) for content in gone)
    assert all(row.tobytes() in stored(project) for row in X[5:])


def test_a_failed_or_removed_task_leaves_no_copy(project):
    before, (photos, labels) = snapshot(project.path), images(["sun", "lake"])
    with pytest.raises(CcbmError, match="Row 8 of data: not an image"):
        project.add_task(([*photos, b"text"], [*labels, "sun"]), strict=True)
    with pytest.raises(CcbmError, match=r"of the classes in data \(lake, sun\)"):
        project.add_task((photos, labels), test=images(["plum"]))
    project.remove_task(project.add_task((photos, labels)))
    assert snapshot(project.path) == before


@pytest.mark.parametrize(
    "concepts",
    [
        {name: np.array(phrases) for name, phrases in CONCEPTS.items()},
        PAIRS,
        PAIRS.set_index("class"),
        PAIRS.set_index("class")["concept"],
        PAIRS.groupby("class")["concept"].apply(list),
        PAIRS.groupby("class").agg(list),
    ],
    ids=range(6),
)
def test_every_form_of_concepts_reads_alike(trained, concepts):
    with Staging(trained._workspace()) as staging:
        assert read_concepts_file(staging.concept_source(concepts, None, None, False).file) == CONCEPTS


@pytest.mark.parametrize(
    "answers",
    [
        {("sun", "round"): True, ("fern", "round"): np.False_},
        {"sun": ["round"], "fern": {"round": 20}},
        pd.DataFrame({"class": ["sun", "fern", "lake"], "concept": "round", "answer": [True, False, None]}),
        pd.DataFrame({"round": [1, 0, np.nan]}, index=["sun", "fern", "lake"]),
    ],
    ids=range(4),
)
def test_every_form_of_answers_reads_alike(trained, answers):
    with Staging(trained._workspace()) as staging:
        rows = read_answers_file(*staging.answers(answers, None, "answers", False))
    assert [(row.class_name, row.concept, row.yes) for row in rows] == [
        ("sun", "round", True),
        ("fern", "round", False),
    ]


def test_a_fault_is_named_by_the_argument_and_its_row(copy):
    with pytest.raises(CcbmError, match=r"^answers, row 1: there is no class 'sum'"):
        copy.teach(pd.DataFrame({"class": ["sun", "sum"], "round": True}))
    with pytest.raises(CcbmError, match=r"holds answers: project\.teach"):
        copy.build_concepts(1, concepts=pd.DataFrame({"round": [1], "flat": [0]}, index=["sun"]))
    with pytest.raises(CcbmError, match="The project lacks row 0 of about"):
        copy.teach(pd.DataFrame({"round": [True] * 4}), about=images(["sun"])[0])
