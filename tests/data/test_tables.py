"""Lists as datasets have them. Each names the same four photos: a fork and a spoon, then another of each."""

import pytest

from ccbm import CcbmError
from ccbm.data.lists import read_list_rows
from tests.support.datasets import understood, write_dataset

ALL, HALVES = "fork 2, spoon 2", "fork 1, spoon 1; fork 1, spoon 1"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    images = "{img,masks}/{0,1,2,3}.jpg|my img/a {0,1,2,3}.jpg|{train,valid}/x/{a,b}.jpg"
    return write_dataset(tmp_path_factory.mktemp("lists"), images)


def write(root, header, row, *columns, name="a.csv"):
    """Write four rows of the pattern `row`: {0} counts them, {1} is the label, and then come `columns`."""
    cells = zip(range(4), ["fork", "spoon"] * 2, *(column.split() for column in columns), strict=True)
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("\n".join([header, *(row.format(*own) for own in cells)]))
    return root / name


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.csv", "class id,filepaths,labels,scientific name", "9,img/{0}.jpg,{1},x"),
        ("a.csv", "ImageID,ClassName", "{0},{1}"),
        ("a.csv", "id,species,width", "{0},{1},640"),
        ("a.csv", ",snapshot,kind", "{0},{0}.JPG,{1}"),
        ("a.csv", "id,shot,label,note", "9{0},img/{0}.jpg,{1},"),
        ("a.csv", "id,target,sold,new", "{0}.0,{1},1,0"),
        ("a.csv", "foo,bar", "{0},{1}"),
        ("a.csv", "path,label", "C:\\Users\\me\\data\\img\\{0}.jpg,{1}"),
        ("a.csv", "path,label", "../input/cutlery/img/{0}.jpg,{1}"),
        ("a.csv", "path,label,in_stock,dataset", "img/{0}.jpg,{1},1,mine"),
        ("annotations/a.csv", "image,label", "{0}.jpg,{1}"),
        ("a.txt", "", "img/{0}.jpg {1}"),
        ("a.txt", "# Mine", "my img/a {0}.jpg   {1}"),
        ("a.txt", "path label", "img/{0}.jpg {1}"),
        ("a.txt", "", "{0} {1}"),
        ("a.txt", "", "img/{0}.jpg,{1}"),
        ("a.txt", "", "{0}.jpg\t{1}\t0\t32\t44\t62"),
        ("a.lst", "", "{0}\t{1}\timg/{0}.jpg"),
        ("a.jsonl", "", '{{"image_id": {0}, "label": "{1}", "box": [1, 2]}}'),
    ],
)
def test_images_and_labels_are_found(root, name, header, row):
    assert understood(write(root, header, row, name=name)) == ALL


def test_a_label_after_a_space_may_be_a_number_or_several_words(root):
    path = write(root, "", "img/{0}.jpg {2} 10 20", "0 1 0 1", name="a.txt")
    assert understood(path) == "0 2, 1 2"
    assert (
        understood(write(root, "", "img/{0}.jpg {1}, of steel", name="a.txt")) == "fork, of steel 2, spoon, of steel 2"
    )


def test_each_class_may_have_a_column(root):
    path = write(root, "image,fork,spoon,is_valid", "{0},{2},{3},{4}", "1.0 0.0 1e0 0", "0.0 1.0 0 1", "0 0 1 1")
    assert understood(path) == HALVES
    with pytest.raises(CcbmError, match="line 5: an image has one class, but this has fork, spoon"):
        understood(write(root, "image,fork,spoon", "{0},{2},{3}", "1 0 1 1", "0 1 0 1"))
    with pytest.raises(CcbmError, match="line 2: 'n/a' under 'fork' is neither 1 nor 0"):
        understood(write(root, "image,fork,spoon", "{0},{2},{3}", "n/a 0 1 0", "0 1 0 1"))


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("data set", "train train test test"),
        ("Usage", "Training Training PublicTest PublicTest"),
        ("stage", "TRAIN train dev Dev"),
        ("anything", "train train val val"),
        ("is_valid", "False False True True"),
        ("is_training_image", "1 1 0 0"),
        ("test", "no no yes yes"),
    ],
)
def test_a_column_of_splits_is_known_by_its_heading_or_its_cells(root, heading, cells):
    path = write(root, f"path,label,{heading}", "img/{0}.jpg,{1},{2}", cells)
    assert understood(path) == HALVES
    assert read_list_rows(path, "test") == [(root / "img/2.jpg", "fork"), (root / "img/3.jpg", "spoon")]
    assert understood(path, split_column="none") == ALL


def test_splits_may_stand_in_lines_without_a_header_or_in_the_paths(root):
    assert understood(write(root, "", "img/{0}.jpg {1} {2}", "train train test test", name="a.txt")) == HALVES
    assert understood(write(root, "name,label", "{2}/x/{3}.jpg,{1}", "train train valid valid", "a b a b")) == HALVES


@pytest.mark.parametrize(
    ("header", "row", "message", "options", "expected"),
    [
        ("path,label,split", "img/{0}.jpg,{1},{2}", "'0' is none of.*--test-split", {"test_split": "1"}, HALVES),
        ("path,label,data_split", "img/{0}.jpg,{1},{2}", "'0' is none of", {"test_split": "1"}, HALVES),
        ("path,label,valid", "img/{0}.jpg,{1},{2}", "--split-column valid or", {"split_column": "valid"}, HALVES),
        ("path,label,is_val,is_test", "img/{0}.jpg,{1},0,{2}", "--split-column", {"split_column": "is_test"}, HALVES),
        ("path,kind,size", "img/{0}.jpg,{1},{2}", "--label-column", {"label_column": "Kind"}, ALL),
        ("left,right,label", "img/{0}.jpg,masks/{0}.jpg,{1}", "--image-column", {"image_column": "left"}, ALL),
        ("shot,label", "{0},{1}", None, {"image_column": "shot"}, ALL),
        ("path,label,fold", "img/{0}.jpg,{1},{2}", None, {"split_column": "fold", "test_split": "0"}, HALVES),
    ],
)
def test_a_flag_settles_which_column_is_meant(root, header, row, message, options, expected):
    path = write(root, header, row, "0 0 1 1")
    if message:
        with pytest.raises(CcbmError, match=message):
            understood(path)
    assert understood(path, **options) == expected


def test_an_unknown_split_beside_a_known_one_is_refused(root):
    with pytest.raises(CcbmError, match="line 2: the split 'learn' is none of"):
        understood(path := write(root, "path,label,data set", "img/{0}.jpg,{1},{2}", "learn learn test test"))
    assert understood(path, test_split="test") == HALVES


def test_a_column_that_is_not_there_is_named_with_the_nearest(root):
    with pytest.raises(CcbmError, match=r"no column 'knid', which --label-column names. Did you mean 'kind'"):
        understood(write(root, "path,kind", "img/{0}.jpg,{1}"), label_column="knid")


def test_a_name_that_fits_two_photos_is_refused(tmp_path):
    root = write_dataset(tmp_path, "{march,april}/{0,1,2,3}.jpg")
    with pytest.raises(CcbmError, match=r"line 2: 0.jpg could be any of april/0.jpg, march/0.jpg.*--labels"):
        understood(path := write(root, "path,label", "{0}.jpg,{1}"))
    assert understood(root / "march", labels=path) == ALL


@pytest.mark.parametrize("labels", ["Q q R r", "-1 1 A- A", "No. No x² x2"])
def test_labels_that_differ_are_not_fused_unasked(root, labels):
    first, second, third, _ = labels.split()
    path = write(root, "path,label", "img/{0}.jpg,{2}", labels)
    with pytest.raises(CcbmError, match=f"'{first}' and '{second}', '{third}' and.*--spellings apart"):
        understood(path)
    assert understood(path, spellings="apart") == ", ".join(f"{label} 1" for label in sorted(labels.split()))
    assert understood(path, spellings="merge") == f"{first} 2, {third} 2"


@pytest.mark.parametrize(
    ("encoding", "names"), [("gbk", "苹果 香蕉"), ("cp1251", "Банан Яблоко"), ("cp932", "林檎 蜜柑")]
)
def test_names_in_a_legacy_encoding_are_read_as_written(root, encoding, names):
    path = write(root, "path,label", "img/{0}.jpg,{2}", f"{names} {names}")
    path.write_bytes(path.read_text().encode(encoding))
    assert understood(path) == ", ".join(f"{name} 2" for name in names.split())
