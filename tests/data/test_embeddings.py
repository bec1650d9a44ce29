import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ccbm.data.embeddings import read_embeddings
from ccbm.data.reading import read_dataset
from ccbm.errors import CcbmError
from tests.support.damage import NAMES, assert_read_or_refused, damaged
from tests.support.oversized import GOOD_ARRAYS, saved

ANY_ARRAY = arrays.arrays(
    arrays.scalar_dtypes() | arrays.unicode_string_dtypes(max_len=3) | arrays.array_dtypes(max_size=2),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=2),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("embeddings") / "a.npz"


def read(path):
    return read_embeddings(path).dataset()


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, value in (GOOD_ARRAYS | members).items():
            content = value if isinstance(value, bytes) else saved(lambda file, value=value: np.save(file, value))
            archive.writestr(f"{name}.npy", content)


@given(
    st.lists(NAMES, min_size=1, max_size=3, unique_by=str.casefold),
    st.sampled_from(["<f2", "<f4", ">f4", "<f8"]),
    st.sampled_from("CF"),
    st.sampled_from([np.savez, np.savez_compressed]),
    st.sampled_from([str, str.encode]),
)
def test_arrays_come_back_as_they_were_saved(path, classes, dtype, order, save, form):
    labels = np.arange(5, dtype=np.uint8) % len(classes)
    vectors = np.arange(1, 16).reshape(5, 3).astype(dtype, order=order)
    names, paths = list(map(form, classes)), list(map(form, "abcde"))
    save(path, embeddings=vectors, labels=labels, classes=names, encoder=form("model"), paths=paths, notes={"a": 1})
    file = read_embeddings(path)
    assert (file.classes, file.labels.tolist(), file.paths) == (classes, labels.tolist(), list("abcde"))
    assert np.array_equal(file.vectors["model"], vectors)


@given(damaged(saved(lambda file: np.savez_compressed(file, **GOOD_ARRAYS))) | st.binary(max_size=30))
def test_any_bytes_are_read_or_refused(path, content):
    path.write_bytes(content)
    assert_read_or_refused(read, path)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@given(
    st.sampled_from([*GOOD_ARRAYS, "features", "backbone", "paths"]),
    ANY_ARRAY | damaged(saved(lambda file: np.save(file, np.eye(2, 4)))),
)
def test_any_array_in_a_sound_archive_is_read_or_refused(path, name, value):
    write_members(path, {name: value})
    assert_read_or_refused(read, path)


def test_a_compression_that_cannot_be_bounded_is_refused(path):
    write_members(path, {}, zipfile.ZIP_BZIP2)
    with pytest.raises(CcbmError, match="not compressed as NumPy does it"):
        read(path)


def test_a_bad_row_is_named_wherever_it_is(path):
    write_members(path, {"embeddings": np.arange(-9000.0, 1).reshape(-1, 1), "labels": np.zeros(9001, int)})
    with pytest.raises(CcbmError, match="row 9000 of embeddings is all zeros"):
        read(path)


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
