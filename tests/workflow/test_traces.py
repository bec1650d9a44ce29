"""What stays of a photo: after an interrupted purge, under new tags, and in an inbox and a review."""

import errno
import shutil

import numpy as np
import pytest

from ccbm import CcbmError, Project
from ccbm.core.files import digest_bytes
from ccbm.data.images import decode
from ccbm.serve.inbox import Inbox
from ccbm.store.inboxes import register_inbox
from ccbm.store.layout import Item
from tests.serve.test_inbox import UNSURE
from tests.support.commands import cc, cc_json
from tests.support.faults import before_each_write
from tests.support.history import counts, files_with, photo_traces
from tests.support.photos import SECRET, encoded, located, photo, png, with_comment, write_parquet, write_photos
from tests.support.server import serving, wait_until


def retag(files):
    for file in files:
        file.write_bytes(with_comment(file.read_bytes(), "sorted in March"))


def review_of(project, inbox):
    return project.labels.review(inbox.folder, file=project.path / "phrases.txt")


def is_private(path):
    return path.stat().st_mode & 0o77 == 0


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_purge_that_is_killed_says_so_and_the_next_write_finishes_it(copy, tmp_path, is_undone):
    examples = copy._store.examples(3).all
    traces = photo_traces(copy, [e.path for e in examples]) + [e.pixels[0].encode() for e in examples]
    register_inbox(copy.path, inbox := Inbox(copy.path / "inbox"))
    inbox.report(examples[0].path, "fern")
    if is_undone:
        copy.roll_back(2)
    moments = []

    def keep(event):
        if event != "open":
            moments.append(shutil.copytree(copy.path, tmp_path / f"moment-{len(moments)}"))

    with before_each_write(copy.path, keep):
        copy.purge(3)
    seen = []
    for moment in moments:
        status = cc_json("status", "--project", moment)
        is_purged = 3 not in status["undone"] if is_undone else status["tasks"][2]["purged"]
        seen.append("unfinished" if status["unfinished_purges"] == [3] else "purged" if is_purged else "not begun")
        if seen[-1] == "unfinished":
            assert (is_purged, "unfinished" in cc("status", "--project", moment).out) == (False, True)
            assert "Finished the purge of task 3" in cc("cbm", "train", "--project", moment).err
            assert (Project(moment).unfinished_purges(), Project(moment).undone_tasks()) == ([], [])
        if seen[-1] != "not begun":
            assert (files_with(moment, traces), Inbox(moment / "inbox").photos()) == ([], [])
            assert not (moment / "report.html").exists()
            assert not list(moment.glob("undone/*/3/*.safetensors"))
    assert seen == sorted(seen, key=["not begun", "unfinished", "purged"].index)
    assert seen.count("unfinished") > 10


def test_an_inbox_that_refuses_keeps_the_purge_unfinished_and_stops_no_other_work(copy, tmp_path, caplog):
    (inbox := Inbox(tmp_path / "inbox")).report(copy.path / "train" / "cherry" / "0.png", "fern")
    register_inbox(copy.path, inbox)

    def refuse(*arguments):
        raise PermissionError(errno.EACCES, "Permission denied")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Inbox, "remove", refuse)
        with pytest.raises(CcbmError, match="Permission denied"):
            copy.purge(1)
        copy.configure(seed=1)
    assert (copy.unfinished_purges(), "still unfinished" in caplog.text) == ([1], True)
    copy.configure(seed=2)
    assert (copy.unfinished_purges(), inbox.photos()) == ([], [])


@pytest.mark.parametrize("are_deleted_first", [False, True])
def test_purged_photos_are_known_under_new_tags_and_in_other_forms(project, tmp_path, are_deleted_first):
    for name in ("cherry", "fern"):
        (folder := tmp_path / "march" / name).mkdir(parents=True)
        for index in range(3):
            (folder / f"{index}.jpg").write_bytes(located(photo(name, index), orientation=6))
    project.run(tmp_path / "march")
    backup = shutil.copytree(tmp_path / "march", tmp_path / "backup")
    if are_deleted_first:
        shutil.rmtree(tmp_path / "march")
        shutil.rmtree(project.path / "cache")
    project.purge(1)
    files = sorted(backup.glob("*/*"))
    retag(files[:4])
    files[4].write_bytes(encoded(decode(files[4]), "PNG"))
    files[5].write_bytes(encoded(photo("fern", 2), "JPEG"))  # As it was, without any tag.
    for data in (backup, write_parquet(backup, tmp_path / "backup.parquet")):
        result = cc("run", data, "--project", project.path)
        assert ("Passing over 6 purged or forgotten photos" in result.err, "Nothing to do" in result.out) == (
            True,
            True,
        )
    with pytest.raises(CcbmError, match="no new photo"):
        project.add_task(([file.read_bytes() for file in files], [file.parent.name for file in files]))
    assert project.labels.next(backup).photos == []
    assert not list(project.path.glob("cache/images/*/*")) + list(project.path.glob("from-python/*"))


def test_a_learned_photo_with_a_new_tag_counts_once_and_can_be_corrected(shop):
    before, files = counts(shop), sorted(shop.path.glob("train/*/*"))
    retag(files)
    assert shop.run(shop.path / "train").learned == []
    files[0].rename(shop.path / "train" / "lake" / "moved.png")
    shutil.rmtree(shop.path / "cache")
    assert shop.run(shop.path / "train").learned == [2]
    assert counts(shop) == before | {"cherry": before["cherry"] - 1, "lake": before["lake"] + 1}


def test_a_purge_reaches_the_same_pixels_in_other_tasks_and_in_inboxes(project, tmp_path):
    first = write_photos(tmp_path / "first", ["cherry", "fern"], count=3)
    (first / "cherry" / "turned.jpg").write_bytes(located(photo("cherry", "twin"), orientation=6))
    second = write_photos(tmp_path / "second", ["cherry"], count=3)
    (second / "cherry" / "twin.jpg").write_bytes(twin := encoded(photo("cherry", "twin"), "JPEG"))
    project.run(first)
    project.run(second)
    register_inbox(project.path, inbox := Inbox(tmp_path / "inbox"))
    tagged = with_comment((first / "fern" / "0.png").read_bytes(), "a tag")
    assert inbox.offer(tagged, UNSURE)
    project.purge(1)
    assert files_with(project.path, [digest_bytes(twin).encode(), b"twin.jpg"]) == []
    assert (inbox.report(with_comment(tagged, "another"), "fern"), inbox.photos()) == (False, [])


def test_a_waiting_task_does_not_take_a_purged_photo_in_place_of_one_of_its_files(shop, tmp_path):
    shop.purge(1)
    shop.add_task(later := write_photos(tmp_path / "later", ["sun"], count=2))
    (later / "sun" / "0.png").write_bytes(with_comment((shop.path / "train/lake/0.png").read_bytes(), "a tag"))
    assert [skipped["path"] for skipped in shop.build_cache().skipped] == [str(later / "sun" / "0.png")]


@pytest.mark.parametrize("kind", ["JPEG", "HEIF"])
def test_no_copy_of_a_served_photo_has_its_location_or_can_be_read_by_others(shop, tmp_path, kind):
    sent, folder = located(photo("sun", 0), kind, orientation=6), tmp_path / "inbox"
    shop.export(shop.path / "model.onnx")
    with serving(shop.path, "--inbox", folder) as server:
        server.post("/inbox?label=sun", content=sent).raise_for_status()
    (kept,) = (inbox := Inbox(folder)).photos()
    assert (files_with(folder, [SECRET]), np.array_equal(decode(kept.path), decode(sent))) == ([], True)
    assert all(map(is_private, [folder, *folder.glob(f"{kept.key}.*")]))
    review = review_of(shop, inbox)
    review.confirm(*review.reported())
    assert review.learn().photos == 1
    (copy,) = shop.path.glob(f"review-decisions/{kept.key}.*")
    assert (files_with(shop.path, [SECRET]), is_private(copy)) == ([], True)
    assert np.array_equal(decode(copy), decode(sent))
    inbox.report(sent, "sun")
    review.refresh()
    assert review.reported() == []
    shop.purge(2)
    assert (copy.exists(), inbox.report(sent, "sun"), inbox.photos()) == (False, False, [])


def test_a_report_of_a_training_photo_with_tags_corrects_it(shop, tmp_path):
    before, inbox = counts(shop), Inbox(tmp_path / "inbox")
    inbox.report(with_comment((shop.path / "train/lake/0.png").read_bytes(), "a tag"), "fern")
    review = review_of(shop, inbox)
    review.confirm(*review.reported())
    review.learn()
    assert (counts(shop), inbox.photos()) == (before | {"lake": before["lake"] - 1, "fern": before["fern"] + 1}, [])


def test_copies_of_what_a_program_gives_are_private_too_and_are_still_known(project):
    files, labels = [located(photo(name, 0)) for name in ("sun", "fern")], ["sun", "fern"]
    project.run((files, labels), concepts=["dots", "stripes"])
    assert files_with(project.path, [SECRET]) == []
    assert [is_private(path) for path in project.path.glob("from-python/*")] == [True, True]
    shutil.rmtree(project.path / "cache")
    assert (project.run((files, labels)).learned, project.build_cache().encoded) == ([], 0)
    assert project.train_task(1).classes == 2


@pytest.mark.parametrize("with_other", [False, True])
def test_a_photo_that_is_confirmed_and_then_discarded_is_gone_once_that_is_learned(shop, tmp_path, with_other):
    inbox = Inbox(tmp_path / "inbox")
    inbox.report(png("sun"), "sun")
    review = review_of(shop, inbox)
    review.confirm(reported := review.reported()[0])
    review.discard(reported)
    assert files_with(shop.path, [png("sun")])  # The discard can still be undone.
    if with_other:
        review.answer(("fern", "leafy"), True)
    review.learn()
    assert files_with(shop.path, [png("sun")]) + inbox.photos() == []


def test_a_purge_spares_and_names_the_copy_whose_label_is_pending(shop, tmp_path):
    (inbox := Inbox(tmp_path / "inbox")).report(png("sun"), "sun")
    review = review_of(shop, inbox)
    review.confirm(*review.reported())
    assert any("copies of 1 other photos" in line for line in shop.purge(1).remains)
    assert review.learn().photos == 1


def test_a_server_takes_purged_photos_from_an_inbox_that_the_project_does_not_know(copy, tmp_path):
    with serving(copy.path, "--inbox", tmp_path / "inbox") as server:
        shutil.rmtree(copy._store.path(Item.INBOXES).parent)  # As if the project had been read-only to it.
        for content in ((copy.path / "train" / "cherry" / "0.png").read_bytes(), png("sun")):
            server.post("/inbox?label=fern", content=content).raise_for_status()
        copy.purge(1)
        wait_until(lambda: [kept.key for kept in Inbox(tmp_path / "inbox").photos()] == [digest_bytes(png("sun"))])
