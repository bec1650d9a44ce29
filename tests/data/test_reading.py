"""Data that a program gave is read as its list or its `.npz` file would be, under the argument's name."""

import json

import numpy as np
import pytest

from ccbm import CcbmError
from ccbm.data.embeddings import read_embeddings
from ccbm.data.originals import inspect_example
from ccbm.data.reading import GivenEmbeddings, GivenFiles, read_training_and_test
from tests.support.datasets import write_dataset


def test_given_files_read_as_their_list_does(tmp_path):
    write_dataset(tmp_path, "{a,b,c}.png", {"text.png": "no image"})
    paths = [tmp_path / name for name in ("b.png", "A.PNG", "text.png", "gone.png", "c.png", "b.png")]
    labels = ["sun", " red  apple", "sun", "sun", "Red-Apple", "sun"]
    rows = [json.dumps({"path": str(path), "label": label}) for path, label in zip(paths, labels, strict=True)]
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    given = GivenFiles("data", paths, labels, {paths[2]: "data#2"})
    training, test = read_training_and_test(given, given, [], {"spellings": "merge"})
    assert training == test == read_training_and_test(tmp_path / "rows.jsonl", None, [], {"spellings": "merge"})[0]
    assert training.classes == ["red apple", "sun"]
    assert [example.place for example in training.examples if example.problem] == ["data#2", str(paths[3])]
    with pytest.raises(CcbmError, match=r"^data#2: not an image"):
        inspect_example(training.examples[2], strict=True)
    with pytest.raises(CcbmError, match=r"^data has labels that differ only in case"):
        read_training_and_test(given, None, [], {})


def test_given_embeddings_read_as_their_file_does(tmp_path):
    path = tmp_path / "copy.npz"
    np.savez(path, embeddings=[[1.0, 2.0], [-1.0, -2.0]], labels=[1, 0], classes=["2", "10"], encoder="toy")
    given = GivenEmbeddings("data", path)
    training, _ = read_training_and_test(given, None, ["toy"], {})
    assert training == read_training_and_test(path, None, ["toy"], {})[0]
    assert training.classes == ["2", "10"]
    assert [example.place for example in training.examples] == ["data#0", "data#1"]
    with pytest.raises(CcbmError, match=r"^data holds embeddings from toy"):
        read_training_and_test(given, None, ["other"], {})
    with pytest.raises(CcbmError, match=r"^The embeddings in data are centred"):
        read_embeddings(path, "data").require_uncentred()
