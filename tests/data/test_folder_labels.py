"""Folders as public datasets have them. Nearly all hold two forks and two spoons, and to test on, one of each."""

import logging
import shutil
from collections import Counter

import pytest

from ccbm import CcbmError
from ccbm.data.reading import find_labels, locate_split, read_dataset
from tests.support.datasets import understood, write_dataset
from tests.support.photos import write_photos

TRAINING, BOTH = "fork 2, spoon 2", "fork 2, spoon 2; fork 1, spoon 1"
TWO, ONE, FLAT = "{fork,spoon}/{0,1}.jpg", "{fork,spoon}/2.jpg", "{0,1,2,3}.jpg"
ROWS, TEST_ROWS = "0.jpg,fork\n1.jpg,spoon\n2.jpg,fork\n3.jpg,spoon\n", "0.jpg,fork\n1.jpg,spoon\n"
IDS = ROWS.replace(".jpg", "")
ONE_HOT = "filename, fork, spoon, Unlabeled\n0.jpg, 1, 0, 0\n1.jpg, 0, 1, 0\n"
CUB_PATHS = [f"{name}/{number}.jpg" for name in ("fork", "spoon") for number in range(3)]

LAYOUTS = {
    "Training and Testing": (f"Training/{TWO}|Testing/{ONE}", {}, BOTH),
    "sets": (f"dataset/training_set/{TWO}|dataset/TestSet/{ONE}", {}, BOTH),
    "doubled splits": (f"seg_train/seg_train/{TWO}|seg_test/seg_test/{ONE}|seg_pred/seg_pred/0.jpg", {}, BOTH),
    "named after the data": (f"cutlery_train/cutlery_train/{TWO}|cutlery_test/{ONE}", {}, BOTH),
    "doubled root": (f"cutlery/cutlery/{TWO}", {}, TRAINING),
    "packed twice": (f"x/{{,x/}}train/{TWO}|x/{{,x/}}test/{ONE}", {}, BOTH),
    "test before validation": (f"train/{TWO}|valid/{TWO}|test/{ONE}", {}, BOTH),
    "further splits": (f"train/{TWO}|test/{ONE}|test_blurred/{TWO}|extra/{TWO}|train_unlabeled/0.jpg", {}, BOTH),
    "unlabelled test images": (f"train/{TWO}|val/{ONE}|test/{FLAT}", {}, BOTH),
    "splits in each class": ("{fork,spoon}/{train/0,train/1,test/2}.jpg", {}, BOTH),
    "wrapped": (f"archive/cutlery_photos/{TWO}|archive/preview.png", {}, TRAINING),
    "masks beside": (f"images/{TWO}|masks/{TWO}", {}, TRAINING),
    "a contest": (
        f"train_images/{FLAT}|test_images/{{0,1,2,3,4}}.jpg",
        {"train.csv": f"image_id,label\n{ROWS}", "sample_submission.csv": "image_id,label\n4.jpg,fork"},
        TRAINING,
    ),
    "a contest with features": (
        f"train/{FLAT}|test/{FLAT}",
        {"train.csv": "id,kind\n" + IDS, "test.csv": "id,site\n0,north\n1,south"},
        TRAINING,
    ),
    "a list for each split": (
        f"train/{FLAT}|test/{{0,1}}.jpg",
        {"Training_set.csv": f"filename,kind\n{ROWS}", "Testing_set.csv": f"filename,kind\n{TEST_ROWS}"},
        BOTH,
    ),
    "ids and breeds": (f"train/{FLAT}|test/{FLAT}", {"labels.csv": f"id,breed\n{IDS}"}, TRAINING),
    "two parts": (
        "H_images_part_1/{0,1}.jpg|H_images_part_2/{2,3}.jpg",
        {"H_metadata.csv": "lesion_id,image_id,dx,age\n" + "".join(f"L,{row},40\n" for row in IDS.split())},
        TRAINING,
    ),
    "metadata beside": (
        f"images/{FLAT}",
        {"metadata.csv": "file_name,label\n" + "".join(f"images/{row}\n" for row in ROWS.split())},
        TRAINING,
    ),
    "metadata in each split": (
        f"train/{FLAT}|test/{{0,1}}.jpg",
        {
            "train/metadata.csv": f"file_name,label\n{ROWS}",
            "test/metadata.jsonl": '{"file_name": "0.jpg", "label": "fork"}\n{"file_name": "1.jpg", "label": "spoon"}',
        },
        BOTH,
    ),
    "any name for the only list": (f"shots/{FLAT}", {"cutlery.csv": f"path,label\n{ROWS}"}, TRAINING),
    "Roboflow": (
        "train/{0,1,2,3,4}.jpg|valid/{0,1}.jpg",
        {
            "train/_classes.csv": f"{ONE_HOT}2.jpg, 1, 0, 0\n3.jpg, 0, 1, 0\n4.jpg, 0, 0, 1",
            "valid/_classes.csv": ONE_HOT,
            "README.dataset.txt": "# Cutlery\nProvided by a user",
        },
        BOTH,
    ),
    "Tiny ImageNet": (
        "train/{n01,n02}/images/{0,1}.JPEG|val/images/val_{0,1}.JPEG|test/images/test_0.JPEG",
        {
            "train/n01/n01_boxes.txt": "0.JPEG\t0\t1\t2\t3",
            "val/val_annotations.txt": "val_0.JPEG\tn01\t0\t32\t44\t62\nval_1.JPEG\tn02\t5\t5\t9\t9",
            "wnids.txt": "n01\nn02",
            "words.txt": "n00\tentity\nn01\tfork, table fork\nn02\tspoon",
        },
        BOTH,
    ),
    "CUB": (
        f"images/{TWO}|images/{ONE}",
        {
            "images.txt": "".join(f"{number} {path}\n" for number, path in enumerate(CUB_PATHS, start=1)),
            "train_test_split.txt": "1 1\n2 1\n3 0\n4 1\n5 1\n6 0",
            "image_class_labels.txt": "1 1\n2 1\n3 1\n4 2\n5 2\n6 2",
            "classes.txt": "1 fork\n2 spoon",
        },
        BOTH,
    ),
    "Food-101": (
        f"images/{TWO}|images/{ONE}",
        {
            "meta/train.txt": "fork/0\nfork/1\nspoon/0\nspoon/1",
            "meta/test.txt": "fork/2\nspoon/2",
            "meta/labels.txt": "Fork\nSpoon",
        },
        BOTH,
    ),
    "only the test images listed": (f"{TWO}|{ONE}", {"TestImages.txt": "fork/2.jpg\nspoon/2.jpg"}, BOTH),
    "traffic signs": (
        "Train/{0,1}/{a,b}.png|Test/{a,b}.png|Meta/{0,1}.png",
        {
            "Test.csv": "Width,ClassId,Path\n9,0,Test/a.png\n9,1,Test/b.png",
            "Train.csv": "Width,ClassId,Path\n9,0,Train/0/a.png\n9,1,Train/1/a.png",
            "signnames.csv": "ClassId,SignName\n0,fork\n1,spoon",
        },
        BOTH,
    ),
    "numbers in the list, names in the folders": (
        f"train/{TWO}|val/{{0,1}}.jpg",
        {"train.txt": "fork/0.jpg 7\nspoon/0.jpg 8", "val.txt": "0.jpg 7\n1.jpg 8"},
        BOTH,
    ),
    "names in JSON": (
        "train/{1,2}/{0,1}.jpg|valid/{1,2}/2.jpg",
        {"cat_to_name.json": '{"2": "spoon", "1": "fork"}'},
        BOTH,
    ),
    "other tables beside class folders": (
        TWO,
        {"report.csv": "path,label\nfork/0.jpg,spoon", "metadata.csv": "file_name,text\nfork/0.jpg,shiny"},
        TRAINING,
    ),
    "one class": ("fork/{0,March/1}.jpg", {}, "fork 2"),
    "classes that sound like layouts": (
        "{train,test tube,real_images,fake_images,masks,valid,invalid}/0.jpg",
        {},
        "fake_images 1, invalid 1, masks 1, real_images 1, test tube 1, train 1, valid 1",
    ),
}


@pytest.mark.parametrize(("images", "texts", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_labels_and_splits_are_found(tmp_path, images, texts, expected):
    assert understood(write_dataset(tmp_path / "root", images, texts)) == expected


@pytest.mark.parametrize(
    ("images", "texts", "message", "options", "expected"),
    [
        (
            "cutlery/" + TWO,
            {},
            "could be one class, or hold the classes fork, spoon",
            {"labels": "folders"},
            "cutlery 4",
        ),
        ("{fork,test}/0.jpg", {}, "test could be a class, or a part", {"labels": "folders"}, "fork 1, test 1"),
        ("images/0.jpg", {}, "images has no class folders", {"labels": "folders"}, "images 1"),
        ("train/{fork.0,fork.1,spoon_2,spoon (3)}.jpg", {}, "--labels file-names", {"labels": "file-names"}, TRAINING),
        (
            "a/{0,1}.jpg|b/{2,3}.jpg",
            {"labels.csv": f"path,label\n{ROWS}"},
            "make different classes.*--labels FILE",
            {"labels": "labels.csv"},
            TRAINING,
        ),
        (
            TWO,
            {"labels.csv": "path,label\nfork/0.jpg,spoon"},
            "fork/0.jpg is listed as 'spoon'",
            {"labels": "folders"},
            TRAINING,
        ),
        (
            FLAT,
            {"labels.csv": f"path,label\n{ROWS}", "labels_old.csv": "path,label\n0.jpg,knife"},
            "'fork' in .*labels.csv, but 'knife' in",
            {"labels": "labels.csv"},
            TRAINING,
        ),
        (
            f"shots/{FLAT}",
            {"labels.csv": "path,kind,metal\n" + ROWS.replace("\n", ",steel\n")},
            "'kind', 'metal'. Name one with --label-column",
            {"label_column": "kind"},
            TRAINING,
        ),
        (
            "{1,2}/{0,1}.jpg",
            {"classes.txt": "knife\nfork\nspoon"},
            "could count from 0 or from 1",
            {"class_names": "none"},
            "1 2, 2 2",
        ),
        (
            "{0,1}/{0,1}.jpg",
            {"classes.txt": "fork\nspoon", "names.json": '{"Gabel": 0, "Löffel": 1}'},
            "name them differently",
            {"class_names": "classes.txt"},
            TRAINING,
        ),
    ],
)
def test_two_readings_stop_and_name_the_flag(tmp_path, monkeypatch, images, texts, message, options, expected):
    monkeypatch.chdir(root := write_dataset(tmp_path / "root", images, texts))
    with pytest.raises(CcbmError, match=message) as error:
        understood(root)
    assert f"--{next(iter(options)).replace('_', '-')}" in str(error.value)
    assert understood(root, **options) == expected


def test_what_was_understood_is_said(tmp_path, caplog):
    images, texts, _ = LAYOUTS["Roboflow"]
    with caplog.at_level(logging.INFO, "ccbm"):
        understood(write_dataset(tmp_path / "root", f"{images}|test/{FLAT}", texts))
    assert "by train/_classes.csv (images in 'filename', a column for each class) and valid/_classes" in caplog.text
    assert "Training: 4 images in train, of 2 classes (fork: 2, spoon: 2). Test: 2 images in validation" in caplog.text
    assert "1 images without a label" in caplog.text
    assert "test (4, no labels)" in caplog.text


def test_labels_from_file_names_go_with_splits_from_lists(tmp_path):
    lists = {"annotations/test.txt": "fork_2 1 1\nspoon_2 2 1"}
    assert understood(write_dataset(tmp_path, "images/{fork,spoon}_{0,1,2}.jpg", lists), labels="file-names") == BOTH


def test_a_split_s_folder_finds_its_list_beside_it_and_no_other_split_s(tmp_path):
    root = write_dataset(tmp_path, *LAYOUTS["a contest"][:2])
    assert understood(root / "train_images") == TRAINING
    with pytest.raises(CcbmError, match="test_images has no class folders"):
        understood(root / "test_images")


def test_a_listed_photo_that_is_missing_does_not_get_its_namesake_in_another_split(tmp_path):
    root = write_dataset(tmp_path / "root", *LAYOUTS["a contest"][:2])
    (root / "train_images" / "0.jpg").unlink()
    examples = read_dataset(root / "train.csv", []).examples
    assert [example.path.parent.name for example in examples if not example.problem] == ["train_images"] * 3


def test_ids_that_a_project_has_as_classes_stay_its_classes(tmp_path):
    root = write_dataset(tmp_path / "root", *LAYOUTS["names in JSON"][:2])
    assert understood(root, known={"1"}) == "1 2, 2 2; 1 1, 2 1"


def test_two_ids_of_one_name_stay_two_classes(tmp_path):
    root = write_dataset(tmp_path / "root", "{n01,n02}/0.jpg", {"synset_words.txt": "n01 crane\nn02 crane"})
    assert understood(root) == "crane (n01) 1, crane (n02) 1"


def test_another_split_may_be_measured_on(tmp_path):
    root = write_dataset(tmp_path / "root", f"train/{TWO}|val/{ONE}|test/{TWO}")
    assert understood(root, test_split="valid") == BOTH
    with pytest.raises(CcbmError, match=r"no split 'dev'. Its splits: test \(4\)"):
        understood(root, test_split="dev")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_colum": "a"}, "Did you mean 'label_column'"),
        ({"label_column": 3}, "must be a name, not 3"),
        ({"label_column": "kind"}, "--label-column does not apply"),
        ({"config": "a"}, "--config does not apply"),
        ({"spellings": "both"}, "apart or merge"),
        ({"labels": "folder"}, "must be folders, file-names or a list"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, options, message):
    with pytest.raises(CcbmError, match=message):
        understood(write_dataset(tmp_path / "root", TWO), **options)


def test_prediction_takes_the_test_split_with_the_labels_of_training(tmp_path):
    root = write_dataset(tmp_path / "root", *LAYOUTS["Tiny ImageNet"][:2])
    assert locate_split(root, "test") == ("folder", [root / "test"])
    assert find_labels(root / "test", ()) == {}
    assert locate_split(write_dataset(tmp_path / "new", "0.jpg|test/0.jpg"), "test")[1] == [tmp_path / "new"]
    assert list(find_labels(root / "val", ()).values()) == ["fork", "spoon"]
    assert list(find_labels(root / "val", {"n01"}).values()) == ["n01", "n02"]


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
