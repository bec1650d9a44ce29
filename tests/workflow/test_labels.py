"""`cc labels check` and `cc labels next`."""

import shutil

import pytest
from PIL import Image

from ccbm import CcbmError
from tests.support.commands import cc, cc_json
from tests.support.photos import photo, snapshot, write_photos


def test_a_wrong_label_is_found_before_training_and_is_gone_once_corrected(project, tmp_path):
    train = write_photos(tmp_path / "train")
    wrong = shutil.move(train / "lake" / "0.png", train / "cherry" / "blue.png")
    project.add_task(train)
    found = cc_json("labels", "check", "--project", project.path)
    assert found[0] == {"path": str(wrong), "label": "cherry", "suggested": "lake"}
    assert project.status()[0].bank == "missing"
    assert "blue.png" in cc("labels", "check", "--top", 1, "--project", project.path).out
    project.run(train)
    project.rename_class("lake", "pond")
    assert project.labels.check()[0].suggested == "pond"
    shutil.move(wrong, train / "lake" / "0.png")
    project.run(train)
    assert project.labels.check() == []


def test_a_purged_class_is_still_suggested(copy, tmp_path, caplog):
    april = write_photos(tmp_path / "april", ["sun"])
    photo("cherry", "stray").save(april / "sun" / "red.png")
    copy.purge(1)
    copy.add_task(april)
    worst = copy.labels.check()[0]
    assert (worst.path, worst.suggested) == (str(april / "sun" / "red.png"), "cherry")
    assert "task 1 are purged or gone" in caplog.text


def test_next_puts_doubtful_photos_first_and_passes_over_known_and_damaged_ones(copy, tmp_path):
    pool = write_photos(tmp_path / "pool", ["cherry", "fern"], count=3)
    Image.blend(photo("cherry", "a"), photo("plum", "a"), 0.5).save(pool / "between.png")
    shutil.copy(pool / "between.png", pool / "copy.png")
    shutil.copy(copy.path / "train" / "sun" / "0.png", pool / "known.png")
    (pool / "cut.png").write_bytes((pool / "between.png").read_bytes()[:200])
    before = snapshot(copy.path), snapshot(pool)
    found = copy.labels.next(pool)
    assert len(found.photos) == 7
    assert found.photos[0].probability < found.photos[-1].probability
    assert [p.path for p in found.photos if f"/{p.guess}/" not in p.path] == [str(pool / "between.png")]
    result = cc("labels", "next", pool, "--top", 2, "--project", copy.path)
    assert "2 of 7 photos" in result.out
    assert "cut.png" in result.err
    assert "1 photos that the project has" in result.err
    assert (snapshot(copy.path), snapshot(pool)) == before
    assert copy.labels.next(copy.path / "train").photos == []


def test_errors_name_the_next_step(project, copy, tmp_path):
    with pytest.raises(CcbmError, match="cc tasks add"):
        project.labels.check()
    with pytest.raises(CcbmError, match="Nothing is learned"):
        project.labels.next(tmp_path)
    with pytest.raises(CcbmError, match="does not exist"):
        copy.labels.next(tmp_path / "nowhere")
    assert cc("labels", "check", "--top", 0, "--project", copy.path).status == 2
