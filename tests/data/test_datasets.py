import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ccbm.data.datasets import read_dataset
from ccbm.data.examples import Example, cut_into_tasks, split_validation
from ccbm.errors import CcbmError
from tests.support.photos import write_photos


def test_class_folders_pass_over_clutter(tmp_path):
    write_photos(tmp_path, ["sun", "fern"], count=2)
    (tmp_path / "sun" / "deep").mkdir()
    shutil.copy(tmp_path / "sun" / "0.png", tmp_path / "sun" / "deep" / "COPY.PNG")
    (tmp_path / "sun" / "loop").symlink_to(tmp_path)
    for name in ("sun/Thumbs.db", "sun/._0.png", "__MACOSX/sun/0.png", "empty/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("clutter")
    dataset = read_dataset(tmp_path, [])
    assert dataset.classes == ["fern", "sun"]
    assert Counter(example.label for example in dataset.examples) == {"fern": 2, "sun": 3}
    assert len({example.key for example in dataset.examples}) == 4


@pytest.mark.parametrize(
    ("folders", "message"),
    [([], "no class folders"), (["train", "test", "more"], "both splits"), (["Red-Apple", "red_apple"], "Merge them")],
)
def test_folder_layouts_that_cannot_be_read(tmp_path, folders, message):
    for name in folders:
        write_photos(tmp_path / name, ["sun"], count=1)
    with pytest.raises(CcbmError, match=message):
        read_dataset(tmp_path, [])


GOOD = {"embeddings": np.eye(3, 4), "labels": [0, 2, 2], "classes": ["a", "b", "c"], "encoder": "model"}


def test_embeddings_file_has_the_classes_that_occur(tmp_path):
    np.savez(tmp_path / "data.npz", **GOOD)
    dataset = read_dataset(tmp_path / "data.npz", ["model"])
    assert dataset.classes == ["a", "c"]
    assert [(example.label, example.row) for example in dataset.examples] == [("a", 0), ("c", 1), ("c", 2)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder": "other"}, "from other, not from model"),
        ({"embeddings": np.full((3, 4), np.nan)}, "row 0"),
        ({"embeddings": np.ones((2, 4))}, "3 rows"),
        ({"labels": [0, 1, 3]}, "0 to 3 for 3 classes"),
        ({"labels": ["a", "b", "c"]}, "whole number"),
        ({"classes": ["a", "b", "a"]}, "classes has 2 classes named 'a'"),
        ({"embeddings": np.array([[1.0], [1.0, 2.0], [3.0]], dtype=object)}, "embeddings holds Python objects"),
        ({"features": np.zeros((3, 2)), "backbone": "net"}, "row 0 of features"),
        ({"features": np.ones((3, 2))}, "lacks backbone"),
        ({"classes": np.array(["a", "b", {}], dtype=object)}, "classes holds Python objects.*only numbers and strings"),
    ],
)
def test_bad_embeddings_files_are_refused(tmp_path, change, message):
    np.savez(tmp_path / "data.npz", **GOOD | change)
    with pytest.raises(CcbmError, match=message):
        read_dataset(tmp_path / "data.npz", ["model"])


@pytest.mark.parametrize(("count", "held_out"), [(1, 0), (2, 0), (3, 1), (16, 3), (500, 50)])
def test_validation_share(count, held_out):
    examples = [Example("a", f"{index:04}", Path(f"{index}")) for index in range(count)]
    assert [len(part) for part in split_validation(examples)] == [count - held_out, held_out]


def test_copies_stay_on_one_side_of_the_split():
    examples = [Example("a", f"{index % 10}", Path(f"{index}")) for index in range(30)]
    fitting, validation = ({example.key for example in part} for part in split_validation(examples))
    assert validation
    assert not fitting & validation


def test_seed_1993_gives_the_literature_s_class_order():
    tasks = cut_into_tasks([str(index) for index in range(100)], 50, 5, 1993)
    assert tasks[0][:5] == ["68", "56", "78", "8", "23"]
    assert [len(task) for task in tasks] == [50] + [5] * 10


def test_the_last_task_takes_what_is_left():
    assert cut_into_tasks(list("abcde"), None, 2, None) == [["a", "b"], ["c", "d"], ["e"]]
