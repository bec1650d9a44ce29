"""Data as people have it, through a project."""

import csv
import json
import shutil
import unicodedata

import numpy as np
import pytest

from ccbm import CcbmError
from tests.support.commands import cc, cc_json
from tests.support.photos import snapshot, write_photos


def learned(project, *data):
    project.add_task(*data)
    project.build_concepts()
    project.train()
    return project._store.model(1).weights, project.evaluate()


def test_a_messy_folder_and_a_list_give_the_model_of_a_clean_folder(new_project, tmp_path):
    clean = tmp_path / "clean"
    for split in ("train", "test"):
        write_photos(clean / split, ["sun", "fern", "lake"])
        (clean / split / "sun").rename(clean / split / "crème brûlée")
    expected = learned(new_project(tmp_path / "a"), clean / "train", clean / "test")

    rows = [
        f"{str(p.relative_to(clean)).replace('/', chr(92))};{p.parent.name};{p.parts[-3]}" for p in clean.glob("*/*/*")
    ]
    (clean / "list.csv").write_text("\r\n".join(["Stock", "", "File;Class;Split", *rows]), "cp1252")
    assert learned(new_project(tmp_path / "b"), clean / "list.csv") == expected

    messy = shutil.copytree(clean, tmp_path / "messy")
    (messy / "train" / "crème brûlée").rename(messy / "train" / unicodedata.normalize("NFD", "crème brûlée"))
    (messy / "test" / "fern").rename(messy / "test" / "FERN")
    (messy / "train" / "lake" / "0.png").rename(messy / "train" / "lake" / "IMG 1.JPG")
    for name in ("__MACOSX/train/fern/._0.png", "train/.DS_Store", "train/fern/Thumbs.db", "train/.git/a.png"):
        (messy / name).parent.mkdir(parents=True, exist_ok=True)
        (messy / name).write_text("clutter")
    for name in ("train/empty", "train/fern/March"):
        (messy / name).mkdir()
    (messy / "train" / "fern" / "1.png").rename(messy / "train" / "fern" / "March" / "1.png")
    (messy / "train" / "fern" / "loop").symlink_to(messy)
    (messy / "train" / "up").symlink_to(messy)
    assert learned(new_project(tmp_path / "c"), messy) == expected


def test_classes_match_by_name_when_the_test_set_lacks_one(project, tmp_path, caplog):
    train = write_photos(tmp_path / "train", ["cherry", "fern", "sun"])
    _, evaluation = learned(project, train, write_photos(tmp_path / "test", ["fern", "lake", "sun"], count=2))
    assert (evaluation.images, evaluation.last_accuracy) == ([4], 100)
    assert "no images of cherry" in caplog.text


def test_an_image_in_two_classes_or_on_both_sides_is_named_across_tasks(copy, tmp_path):
    train, test = (write_photos(tmp_path / name, ["sun"], count=2) for name in ("new", "new-test"))
    for root in (train, test):
        (root / "sun").rename(root / "gold")
    shutil.copy(copy.path / "train" / "fern" / "0.png", train / "gold" / "twice.png")
    shutil.copy(train / "gold" / "0.png", test / "gold" / "leak.png")
    notes = cc("tasks", "add", train, "--test", test, "--project", copy.path).err.splitlines()
    assert any("another class" in note and "twice.png" in note and "fern/0.png" in note for note in notes)
    assert any("also training images" in note and "leak.png" in note for note in notes)


@pytest.mark.parametrize("size", [0, 200])
def test_a_bad_image_is_skipped_counted_and_listed_unless_strict(project, tmp_path, size):
    photos = write_photos(tmp_path / "photos", ["sun", "fern"])
    bad = photos / "sun" / "3.png"
    bad.write_bytes(bad.read_bytes()[:size])
    before = snapshot(project.path)
    for command in (["tasks", "add", photos], ["run", photos]):
        result = cc(*command, "--strict", "--project", project.path)
        assert (result.status, snapshot(project.path)) == (2, before)
        assert str(bad) in result.err
    project.add_task(photos)
    assert str(bad) in cc("cache", "build", "--strict", "--project", project.path).err
    summary = cc_json("cache", "build", "--project", project.path)
    assert (summary["images"], [entry["path"] for entry in summary["skipped"]]) == (11, [str(bad)])


def test_a_concept_too_long_for_the_encoder_is_reported(copy, tmp_path):
    long = "a phrase that goes on and on, well past the last token that the encoder reads"
    with pytest.raises(CcbmError, match="too long for the encoder"):
        copy.add_concept(long, "sun")
    settings = copy.path / "ccbm.toml"
    settings.write_text(settings.read_text().replace("max_length = 30", "max_length = 300"))
    (tmp_path / "concepts.json").write_text(json.dumps({"sun": [f"not {long}", "bright"], "snow": ["cold"]}))
    cc_json("concepts", "build", "--task", 3, "--from", tmp_path / "concepts.json", "--project", copy.path)
    (dropped,) = [concept for concept in copy.concepts(3).dropped if concept.text == f"not {long}"]
    assert "encoder" in dropped.reason


@pytest.mark.parametrize("first", [True, False])
def test_embeddings_of_the_wrong_width_are_refused(project, copy, tmp_path, first):
    project = project if first else copy
    vectors = np.random.default_rng(0).normal(size=(8, 47))
    np.savez(tmp_path / "a.npz", embeddings=vectors, labels=[0, 1] * 4, classes=["a", "b"], encoder=project.encoder)
    before = project.status()
    with pytest.raises(CcbmError, match=r"47 numbers each.*48"):
        project.run(tmp_path / "a.npz")
    assert project.status() == before
    assert project.run(write_photos(tmp_path / "photos", ["sun"])).model.exists()


def test_a_label_that_joins_a_class_of_another_spelling_is_named_and_can_be_kept_apart(project, tmp_path):
    first, second = write_photos(tmp_path / "first", ["sun", "fern"]), write_photos(tmp_path / "second", ["lake"])
    (first / "sun").rename(first / "Jersey")
    (second / "lake").rename(second / "jersey")
    project.add_task(first)
    notes = cc("tasks", "add", second, "--project", project.path).err
    assert "'jersey' for 'Jersey'. If they are other classes, give the data again with --spellings apart" in notes
    assert [status.images for status in project.status()] == [18]

    model = cc_json("run", second, "--spellings", "apart", "--project", project.path)["model"]
    assert [status.name for status in project.list_classes()] == ["Jersey", "fern", "jersey"]
    assert [status.images for status in project.status()] == [12, 6]
    for folder, label in ((first, "Jersey"), (second, "jersey")):
        assert {row["label"] for row in cc_json("predict", model, folder / label)} == {label}
        cc_json("report", model, folder, "-o", tmp_path / "report.csv")
        rows = list(csv.DictReader((tmp_path / "report.csv").read_text("utf-8-sig").splitlines()))
        assert (rows[0]["label"], rows[0]["truth"]) == (label, label)


def test_the_flags_for_reading_data_reach_the_reader(project, tmp_path):
    photos = write_photos(tmp_path / "photos", ["sun", "fern"], count=3)
    rows = (f"x,{p.parent.name}/{p.stem},{int(p.parent.name == 'sun')},{p.stem}" for p in sorted(photos.glob("*/*")))
    (tmp_path / "a.csv").write_text("\n".join(["label,shot,kind,fold", *rows]))
    (tmp_path / "a.txt").write_text("Green\nYellow")
    flags = ["--image-column", "shot", "--label-column", "kind", "--split-column", "fold", "--test-split", "2"]
    files = ["--labels", tmp_path / "a.csv", "--class-names", tmp_path / "a.txt"]
    (task,) = cc_json("tasks", "add", photos, *flags, *files, "--project", project.path)
    assert (task["classes"], task["images"], task["test_images"]) == (["Green", "Yellow"], 4, 2)
