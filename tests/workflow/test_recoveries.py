"""Nothing that is exported, pickled or left by a purge gives a photo back more closely than a mean of five would."""

import pickle
import shutil
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import ccbm
from benchmarks.recoveries import (
    distances,
    read_arrays,
    read_project,
    recover,
    recover_by_comparing,
    shares_in_spans,
)
from ccbm.core.arrays import unit_length
from tests.support import tiny
from tests.support.arrays import CONCEPTS
from tests.support.history import checkpoint

WIDTH = 768
NAMES = sorted(CONCEPTS)  # In the order of their labels.
LEARNED = 18  # Photos a class.
CLOSEST = 0.9  # Means of five are at 1 with a standard deviation of 0.03, and a test takes the closest of many.
SPANNED = 0.5  # Of a photo's offset from its class. A scatter of all photos spans the whole of it.


class Classes(NamedTuple):
    """Four classes' `photos` (4 x 24 x D), their true `means`, and their `covariance`."""

    photos: np.ndarray
    means: np.ndarray
    covariance: np.ndarray

    def first(self, *counts):
        """Return (X, y) of so many photos of the first classes."""
        rows = [photos[:count] for photos, count in zip(self.photos, counts, strict=False)]
        return np.concatenate(rows), np.repeat(NAMES[: len(counts)], counts)

    def offsets(self, *counts):
        return self.first(*counts)[0] - np.repeat(self.means[: len(counts)], counts, axis=0)

    def closest(self, arrays, label, count, known=()):
        """The least distance of a class's first photos from what the arrays give."""
        return recover(arrays, self.photos[label, :count], self.means[label], self.covariance, known).min()

    def closest_between(self, first, second, index, known=()):
        """The distance of one photo of the first class from what differs between two lists of arrays."""
        photo = self.photos[0, index][None]
        return recover_by_comparing(first, second, photo, self.means[0], self.covariance, known).item()


@pytest.fixture(scope="module")
def classes():
    """Photos that lie 0.12 from their class's mean, squared, as birds and groceries do."""
    random = np.random.default_rng(0)
    centres = unit_length(random.normal(size=WIDTH)) + 0.4 * unit_length(random.normal(size=(4, 1, WIDTH)))
    photos = unit_length(centres + 0.4 * unit_length(random.normal(size=(4, 1024, WIDTH))))
    means = photos.mean(axis=1)
    return Classes(photos[:, :24], means, np.cov((photos - means[:, None]).reshape(-1, WIDTH).T))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(tiny.write_clip(tmp_path_factory.mktemp("wide"), seed=1, width=WIDTH))


@pytest.fixture(scope="module")
def learn(new_project, encoder, tmp_path_factory):
    def learn_first_task(data):
        project = new_project(tmp_path_factory.mktemp("project"), encoder=encoder, hold_out=False)
        project.add_task(data)
        project.build_concepts(concepts=CONCEPTS, exact=True)
        project.train()
        return project

    return learn_first_task


@pytest.fixture(scope="module")
def learned(learn, classes):
    return learn(classes.first(*[LEARNED] * 4))


@pytest.fixture
def again(learned, tmp_path):
    return ccbm.Project(shutil.copytree(learned.path, tmp_path / "again"))


def exported(project):
    return read_arrays(project.export(project.path / "head.onnx", head_only=True))


def add_one(project, classes, index, name):
    project.add_task((classes.photos[0, index][None], [name]))
    project.train()


ONE_MORE = {"added": (LEARNED, "fern"), "relabelled": (0, "lake"), "corrected": (LEARNED, "lake")}


# Exports


def test_no_exported_matrix_spans_the_photos(classes, learned):
    assert shares_in_spans(exported(learned), classes.offsets(*[LEARNED] * 4)).max() < SPANNED


@pytest.mark.parametrize("counts", [(1,), (2,), (1, 2, LEARNED, LEARNED)])
def test_an_export_hides_a_class_of_one_or_two(classes, learn, counts):
    arrays = exported(learn(classes.first(*counts)))
    assert min(classes.closest(arrays, label, count) for label, count in enumerate(counts[:2])) > CLOSEST


@pytest.mark.parametrize("how", ONE_MORE)
def test_two_exports_hide_the_photo_that_came_between_them(classes, again, how):
    before = exported(again)
    add_one(again, classes, *ONE_MORE[how])
    assert classes.closest_between(before, exported(again), ONE_MORE[how][0], classes.means[1:2]) > CLOSEST


def test_two_exports_hide_the_photo_that_only_one_of_them_learned(classes, learned, learn):
    """So it is with the exports from before and after `cc forget`."""
    before = exported(learned)
    rows, names = classes.first(*[LEARNED] * 4)
    for index in (0, 6):
        after = exported(learn((np.delete(rows, index, axis=0), np.delete(names, index))))
        assert classes.closest_between(before, after, index) > CLOSEST


def test_a_taught_row_hides_the_photos_that_were_answered(classes, again):
    """The words can be taken out of the first row, and the first row out of the next."""
    known = again._embedders.texts(["green fronds"])
    for answers, photos in (([False] * 2 + [True] * 14, slice(16)), ([False], slice(16, 17))):
        again.teach(pd.DataFrame({"green fronds": answers}), about=classes.photos[0, photos])
        row = checkpoint(again).model.bottleneck.rows[-1:]
        assert distances(row, classes.photos[0, :17], classes.means[0], known=known).min() > CLOSEST
        known = np.vstack([known, row])


# Purged projects


@pytest.mark.parametrize("counts", [(1, 2, 4, LEARNED), (7,), (11, 12), (LEARNED,) * 4])
def test_a_purge_hides_every_photo_even_beside_its_class_mean(classes, learn, counts):
    project = learn(classes.first(*counts))
    project.purge(1)
    (arrays,) = read_project(project)
    assert shares_in_spans(arrays, classes.offsets(*counts)).max() < SPANNED
    for label, count in enumerate(counts):
        assert classes.closest(arrays, label, count, arrays[0][label : label + 1] if count > 4 else ()) > CLOSEST


def test_an_unusual_photo_is_no_direction_of_its_own(classes, learn):
    rows, names = classes.first(*[LEARNED] * 4)
    rows[0] = unit_length(rows[0] + unit_length(np.random.default_rng(1).normal(size=WIDTH)))
    project = learn((rows, names))
    project.purge(1)
    mean_of_five = distances(rows[:5].mean(axis=0)[None], rows[:1], classes.means[0])
    assert recover(read_project(project)[0], rows[:1], classes.means[0]) > mean_of_five


@pytest.mark.parametrize(
    ("how", "purged"), [("added", [2]), ("added", [1, 2]), ("relabelled", [1]), ("corrected", [2])]
)
def test_two_tasks_hide_the_purged_photo_between_them(classes, again, how, purged):
    add_one(again, classes, *ONE_MORE[how])
    for task in purged:
        again.purge(task)
    assert classes.closest_between(*read_project(again), ONE_MORE[how][0], classes.means[1:2]) > CLOSEST


def test_a_purged_photo_cannot_be_found_by_subtracting_the_others(classes, again):
    """Task 2 has six photos. Task 3 gives one of them again, and is purged with it."""
    again.add_task((classes.photos[0, LEARNED : LEARNED + 6], ["fern"] * 6))
    again.train()
    add_one(again, classes, LEARNED, "lake")
    again.purge(3)
    first, second, _ = (arrays[0][0] for arrays in read_project(again))
    left = second - first - classes.photos[0, LEARNED + 1 :].sum(axis=0)
    assert distances(left[None], classes.photos[0, LEARNED][None], classes.means[0]).item() > CLOSEST


# Pickles


def test_a_pickled_estimator_hides_its_rows(classes, encoder, tmp_path):
    estimator = ccbm.ConceptClassifier(concepts=CONCEPTS, encoder=encoder, exact=True)
    estimator.fit(*classes.first(LEARNED, 1, 2, 7)).partial_fit(classes.photos[0, LEARNED][None], ["fern"])
    data = pickle.dumps(estimator)
    assert not any(row.tobytes()[:64] in data for row in classes.photos.astype("f").reshape(-1, WIDTH))
    pickle.loads(data)._snapshot.restore(tmp_path)
    first, second = read_project(ccbm.Project(tmp_path))
    assert shares_in_spans(second, classes.offsets(LEARNED, 1, 2, 7)).max() < SPANNED
    assert min(classes.closest(second, label, count) for label, count in ((1, 1), (2, 2), (3, 7))) > CLOSEST
    assert classes.closest_between(first, second, LEARNED) > CLOSEST
