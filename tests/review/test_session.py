import shutil

import numpy as np
import pytest

from ccbm import CcbmError, Predictor, Project
from ccbm.core.files import digest_bytes, digest_file
from ccbm.embedding import images
from ccbm.serve.inbox import Inbox
from tests.serve.test_inbox import UNSURE
from tests.support import history
from tests.support.commands import cc
from tests.support.faults import before_each_write
from tests.support.photos import photo, png, snapshot, write_photos
from tests.support.review import WRONG


def review_of(project, data="new"):
    return project.labels.review(data and project.path / data, file=project.path / "phrases.txt")


def reasons_of(project, name):
    return list(Predictor(project.path / "model.onnx").metadata.class_concepts[name])


def decide_everything(project):
    review = review_of(project)
    review.label(project.path / WRONG, "FERN")
    review.label(sorted(project.path.glob("new/snow/*"))[:3], "Snow")
    review.label(sorted(project.path.glob("new/snow/*"))[3:], "snow")
    review.confirm(next(own for own in review.unlabelled() if own.label == "lake"))
    review.answer(("fern", "leafy"), True)
    review.ban(reasons_of(project, "lake")[0], "lake")
    return review


def test_all_kinds_of_decision_become_one_task_that_a_rollback_takes_back(shop):
    own_files = {path: data for part in ("train", "new") for path, data in snapshot(shop.path / part).items()}
    banned, first = reasons_of(shop, "lake")[0], review_of(shop)
    assert (first.suspects()[0].path, first.suspects()[0].suggested) == (str(shop.path / WRONG), ["fern"])
    assert {own.example.path.parent.name for own in first.groups()[0]} == {"snow"}
    decide_everything(shop)

    review = review_of(Project(shop.path))  # Nothing was in memory alone.
    assert (len(review.pending()), review.unlabelled(), review.groups()) == (6, [], [])
    learned = review.learn()
    (_, task) = shop.status()
    assert (task.classes, task.extended, task.corrected, task.answers) == (["Snow"], ["fern", "lake"], 1, 1)
    assert (learned.task, learned.photos, learned.mistakes, learned.change.classes_added) == (2, 8, [], ["Snow"])
    assert learned.right_before <= 2
    assert banned not in reasons_of(shop, "lake")
    assert (review.pending(), review.unlabelled(), review.learn().task, len(shop.status())) == ([], [], None, 2)
    with pytest.raises(CcbmError, match="cc tasks rollback"):
        review.undo()

    with pytest.raises(CcbmError, match="no new class and no new photo"):
        shop.add_task(shop.path / "train")  # Which still has the wrong label.

    shop.roll_back(1)
    assert (reasons_of(shop, "lake")[0], shop._history().edits, len(review.pending())) == (banned, [], 6)
    shop.redo()
    assert review.pending() == []
    shop.roll_back(1)
    assert str(review.undo()) == f"banned {banned!r} from lake"
    assert (review.learn().task, shop._history().edits) == (2, [])
    assert all(path.read_bytes() == data for path, data in own_files.items())


def test_a_ban_alone_is_a_task_and_agreement_alone_is_none(shop):
    review, banned = review_of(shop, None), reasons_of(shop, "lake")[0]
    suspect = review.suspects()[0]
    assert review.confirm(suspect).action == "keep"
    assert (review.learn().task, len(shop.status())) == (None, 1)
    assert suspect not in review.suspects()
    review.ban(banned)
    assert banned not in {question.concept for question in review.questions()}
    assert review.learn().change.edits == [f"banned {banned!r}"]
    assert banned not in reasons_of(shop, "lake")
    assert shop.status()[1].change == f"banned {banned!r}"


def test_undo_brings_back_what_waited_and_the_last_label_counts(shop):
    review = review_of(shop)
    waiting, question = review.unlabelled(), review.questions()[0]
    decisions = [review.label(waiting[0], "a slip"), review.discard(waiting[1]), review.answer(question, False)]
    assert (review.unlabelled(), question in review.questions()) == (waiting[2:], False)
    assert [review.undo(decisions[0]), review.undo(), review.undo()] == [decisions[0], decisions[2], decisions[1]]
    assert (review.unlabelled(), review.questions()[0]) == (waiting, question)
    review.label(shop.path / WRONG, "lake")
    review.label(shop.path / WRONG, "cherry")
    review.discard(waiting[1])
    assert review.learn().task is None
    assert waiting[1] not in review.unlabelled()


def test_mistakes_are_refused_when_they_are_made(shop):
    review, lake = review_of(shop), shop.path / "new" / "lake" / "0.png"
    shop.retire_classes(["cherry"])
    refusals = {
        "needs a name in words": lambda: review.label(lake, " - "),
        "is retired": lambda: review.label(lake, "cherry"),
        "neither a training photo nor": lambda: review.label("elsewhere.png", "lake"),
        "one photo or more": lambda: review.label([], "lake"),
        "can only give another label": lambda: review.discard(shop.path / WRONG),
        "no class 'pear'": lambda: review.answer(("pear", "dots"), True),
        "True or False": lambda: review.answer(("lake", "dots"), "no"),
        "no concept 'wings'": lambda: review.ban("wings"),
        "does not exist": lambda: review_of(shop, "nowhere"),
    }
    for message, decide in refusals.items():
        with pytest.raises(CcbmError, match=message):
            decide()
    assert review.pending() == []


def test_a_failed_learning_leaves_no_task_and_a_changed_file_gets_no_label(shop, caplog):
    review = decide_everything(shop)
    (shop.path / "phrases.txt").write_text("")
    with pytest.raises(CcbmError, match=r"phrases\.txt"):
        review.learn()
    assert (len(shop.status()), shop._history().edits, len(review.pending())) == (1, [], 6)
    (shop.path / "phrases.txt").write_text(history.PHRASES)
    photo("sun", 0).save(shop.path / "new" / "lake" / "0.png")
    assert review.learn().photos == 7
    assert "changed or gone since they were labelled" in caplog.text


@pytest.mark.parametrize("samples", [3, pytest.param(None, marks=pytest.mark.slow)])
def test_learning_can_be_repeated_after_a_kill_at_any_write(shop, tmp_path, samples):
    review, moments = decide_everything(shop), []

    def keep(event):
        if event != "open":
            moments.append(shutil.copytree(shop.path, tmp_path / f"moment-{len(moments)}"))

    with before_each_write(shop.path, keep):
        review.learn()
    expected = shop._store.model(2).weights, shop._history().edits
    for index in np.linspace(0, len(moments) - 1, samples or len(moments)).round().astype(int):
        project = Project(moments[index])
        (again := review_of(project)).learn()
        assert (len(project.status()), again.pending()) == (2, [])
        assert (project._store.model(2).weights, project._history().edits) == expected
        assert Predictor(project.path / "model.onnx").metadata.provenance.task == 2


def test_an_inbox_may_drop_a_labelled_photo_and_a_purge_takes_the_copy(shop, tmp_path):
    inbox, known = Inbox(tmp_path / "inbox"), shop.path / "train" / "lake" / "0.png"
    for content, label in ((png("sun"), "Sun"), (png("fern"), "FERN"), (known, "lake"), (shop.path / WRONG, "fern")):
        inbox.report(content, label)
    for name in ("snow", "plum"):
        inbox.offer(png(name), UNSURE)
    review = review_of(shop, inbox.folder)
    assert sorted(own.label for own in review.reported()) == ["Sun", "fern", "fern"]
    waiting, junk = review.unlabelled()
    review.confirm(waiting)
    review.undo()
    review.discard(junk)
    for own in review.reported():
        review.confirm(own)
    assert len(list(shop.path.glob("review-decisions/*.png"))) == 3
    inbox.remove([digest_bytes(png("sun"))])
    shutil.rmtree(shop.path / "cache")
    assert (review.learn().photos, shop.status()[1].corrected) == (3, 1)
    assert [kept.key for kept in inbox.photos()] == [waiting.example.key]

    inbox.report(png("fern"), "lake")
    review.refresh()
    assert [own.label for own in review.reported()] == ["lake"]
    assert any("decisions about 3 photos" in line for line in shop.purge(2).removed)
    assert review.reported() == []
    purged = [digest_bytes(png("sun")), digest_bytes(png("fern")), digest_file(shop.path / WRONG)]
    stored = snapshot(shop.path) | snapshot(inbox.folder)
    assert [path for path, data in stored.items() for key in purged if key in path.name or key.encode() in data] == []


def test_an_inbox_that_drops_photos_while_they_are_read_still_opens(shop, tmp_path, monkeypatch):
    inbox, read = Inbox(tmp_path / "inbox"), images.read_verified_bytes
    for seed in range(3):
        inbox.offer(png("sun", seed), UNSURE)
    dropped = inbox.photos()[0].key
    monkeypatch.setattr(images, "read_verified_bytes", lambda example: (inbox.remove([dropped]), read(example))[1])
    assert len(review_of(shop, inbox.folder).unlabelled()) == 2


def test_before_training_it_corrects_labels_in_the_waiting_task(project, tmp_path):
    train = write_photos(tmp_path / "train", ["cherry", "fern"])
    photo("fern", "wrong").save(train / "cherry" / "wrong.png")
    project.add_task(train)
    review = project.labels.review(write_photos(tmp_path / "new", ["sun"]))
    assert (review.unlabelled(), review.questions()) == ([], [])
    with pytest.raises(CcbmError, match="Nothing is learned yet"):
        review.answer(("fern", "dots"), True)
    review.label(review.suspects()[0], "fern")
    assert review.learn().needs_training
    with pytest.raises(CcbmError, match="no new class and no new photo"):
        project.add_task(train)
    labels = {example.path.name: example.label for example in project._store.examples(1).training}
    assert (labels["wrong.png"], len(project.status()), review.pending()) == ("fern", 1, [])


def test_embeddings_are_labelled_by_their_rows(shop, tmp_path):
    review = review_of(shop)
    flakes = [own.example for own in review.unlabelled() if own.example.path.parent.name == "snow"]
    rows = {"embeddings": 2 * shop._embedders.features(flakes), "labels": np.zeros(6, int), "classes": ["unknown"]}
    np.savez(tmp_path / "new.npz", **rows, encoder=shop.encoder)
    review = review_of(shop, tmp_path / "new.npz")
    review.label([f"{tmp_path / 'new.npz'}#{row}" for row in range(6)], "snow")
    learned = review.learn()
    assert (learned.photos, learned.mistakes) == (6, [])


def test_the_command_names_a_missing_task_or_folder(project, shop):
    assert "cc tasks add DATA" in cc("review", "--project", project.path).err
    assert "nowhere does not exist" in cc("review", "nowhere", "--project", shop.path).err
