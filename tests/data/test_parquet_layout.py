"""Folders as the Hugging Face hub has them."""

import json

import pyarrow
import pytest
from pyarrow import parquet

from ccbm import CcbmError
from ccbm.data.datasets import image_bytes, locate_split, read_dataset, still_exists
from tests.support.datasets import expand, understood, write_dataset
from tests.support.photos import png

TRAINING, BOTH = "fork 2, spoon 2", "fork 2, spoon 2; fork 1, spoon 1"
FOUR, TWO, WITHHELD = [0, 1, 0, 1], [0, 1], [-1, -1, -1]


def write_shard(path, labels, images=("image",), class_labels=("label",), **others):
    rows = range(len(labels))
    columns = {name: [{"bytes": png("sun", f"{path}{name}{row}"), "path": "a.png"} for row in rows] for name in images}
    features = {name: {"_type": "ClassLabel", "names": ["fork", "spoon"]} for name in class_labels}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.table(columns | dict.fromkeys(class_labels, labels) | others, metadata=metadata), path)
    return path


def write_shards(root, shards):
    for pattern, labels in shards.items():
        for name in expand(pattern):
            write_shard(root / f"{name}.parquet", labels)
    return root


@pytest.mark.parametrize(
    "shards",
    [
        *(
            {"data/train-00000-of-00001": FOUR, f"data/{name}-00000-of-00001": TWO}
            for name in ("dev", "testing", "eval")
        ),
        {"data/train-0000{0,1}-of-00002-7ab3c9d2e4f60a1b": TWO, "data/test-00000-of-00001-0c1d2e3f4a5b6c7d": TWO},
        {"data/{train,train_unlabeled,train_extra,extra,test_hard}-00000-of-00001": FOUR, "data/test-0-of-1": TWO},
        {"train-00000-of-00001": FOUR, "validation-00000-of-00001": TWO, "test-00000-of-00001": WITHHELD},
        {"default/{partial-train,extra}/0000": FOUR, "default/partial-test/0000": TWO},
        {"plain_text/cutlery-train": FOUR, "plain_text/cutlery-test": TWO},
    ],
)
def test_splits_are_told_apart_and_a_stray_image_hides_nothing(tmp_path, shards):
    assert understood(write_dataset(write_shards(tmp_path, shards), "assets/teaser.png|logo.png")) == BOTH


def test_splits_that_are_not_used_are_named(tmp_path, caplog):
    assert understood(write_shards(tmp_path, {"{train,train_unlabeled}": FOUR, "test": WITHHELD})) == TRAINING
    assert "test (3, no labels), unlabeled" in caplog.text
    assert locate_split(tmp_path, "test") == ("parquet", [tmp_path / "test.parquet"])


@pytest.mark.parametrize("pattern", ["{}/{}-00000-of-00001", "data/{}/{}/0000", "{}-{}"])
def test_configurations_are_not_merged_unasked(tmp_path, pattern):
    sizes = {("small", "train"): FOUR, ("small", "test"): TWO, ("size_64", "train"): TWO}
    write_shards(tmp_path, {pattern.format(*key): labels for key, labels in sizes.items()})
    with pytest.raises(CcbmError, match=r"configurations size_64, small. Name one with --config"):
        understood(tmp_path)
    with pytest.raises(CcbmError, match="Did you mean 'small'"):
        understood(tmp_path, config="smal")
    assert understood(tmp_path, config="small") == BOTH
    assert understood(tmp_path, config="all") == "fork 3, spoon 3; fork 1, spoon 1"


@pytest.mark.parametrize(
    ("images", "options", "column"),
    [
        (("mask", "image"), {}, "image"),
        (("segmentation_mask", "scan"), {}, "scan"),
        (("left", "right"), {"image_column": "right"}, "right"),
        (("image", "crop"), {"image_column": "crop"}, "crop"),
    ],
)
def test_the_photos_come_from_the_right_column_then_and_later(tmp_path, images, options, column):
    path = write_shard(tmp_path / "a.parquet", TWO, images)
    example = read_dataset(path, [], options=options).examples[1]
    assert still_exists(example)
    assert image_bytes(example) == png("sun", f"{path}{column}1")


def test_columns_that_their_names_do_not_tell_apart_need_a_flag(tmp_path):
    path = write_shard(tmp_path / "a.parquet", FOUR, ("left", "right"), ("shape", "metal"))
    with pytest.raises(CcbmError, match=r"'left', 'right'. Name one with --image-column"):
        understood(path)
    with pytest.raises(CcbmError, match=r"'shape', 'metal'. Name one with --label-column"):
        understood(path, image_column="left")
    assert understood(path, image_column="left", label_column="shape") == TRAINING


@pytest.mark.parametrize("column", [{"split": ["train"] * 4 + ["test"] * 2}, {"is_valid": [False] * 4 + [True] * 2}])
def test_a_column_may_hold_the_splits(tmp_path, column):
    assert understood(write_shard(tmp_path / "a.parquet", FOUR + TWO, **column)) == BOTH


@pytest.mark.parametrize("count", ["0", "{0,1,2}"])
def test_class_folders_beside_shards_are_a_second_reading(tmp_path, count):
    write_dataset(write_shards(tmp_path, {"data/train": FOUR}), f"{{knife,ladle}}/{count}.png")
    with pytest.raises(CcbmError, match=r"both as files and in Parquet files.*--labels folders"):
        understood(tmp_path)
    assert understood(tmp_path, labels="folders").startswith("knife")


def test_a_table_without_images_beside_class_folders_is_no_dataset(tmp_path):
    parquet.write_table(pyarrow.table({"price": [1]}), write_dataset(tmp_path, "knife/0.png") / "prices.parquet")
    assert understood(tmp_path) == "knife 1"


def test_the_advice_for_a_saved_dataset_works(tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    tables = {
        name: parquet.read_table(write_shard(tmp_path / name, own)) for name, own in (("train", FOUR), ("test", TWO))
    }
    datasets.DatasetDict({name: datasets.Dataset(table) for name, table in tables.items()}).save_to_disk("saved")
    for part, expected in (("saved/train", TRAINING), ("saved", BOTH)):
        with pytest.raises(CcbmError, match="save_to_disk") as error:
            understood(tmp_path / part)
        exec(str(error.value).partition("parquet: ")[2], {"datasets": datasets})
        assert understood(tmp_path / "parquet") == expected
