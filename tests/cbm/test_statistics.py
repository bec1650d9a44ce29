"""Counts and means do not depend on how their images arrived, or on those that were taken back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbm.cbm.shares import update_memory, withdraw_images
from ccbm.cbm.statistics import regroup_classes, restore_class
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import unit_length
from tests.support.synthetic import World

WIDTH = 40  # More than a class's own directions, so that the pooled residual takes part.
SIZES = st.lists(st.integers(1, 60), min_size=2, max_size=6)


def batches(sizes, seed):
    random = np.random.default_rng(seed)
    return [(random.normal(size=(size, WIDTH + 5)) + random.normal(size=WIDTH + 5)).astype("f") for size in sizes]


def embedded(parts):
    """Each part is a class, seen through a backbone and an encoder."""
    rows = np.concatenate(parts)
    return EmbeddedImages(
        rows[:, :WIDTH], np.repeat(np.arange(len(parts)), [len(part) for part in parts]), rows[:, WIDTH:]
    )


def assert_is_of(memory, classes, joins=0):
    features = [unit_length(rows[:, :WIDTH]) for rows in classes]
    offsets = np.concatenate([rows - rows.mean(axis=0) for rows in features])
    seen = [unit_length(rows[:, WIDTH:]).mean(axis=0) for rows in classes]
    assert memory.counts.tolist() == [len(rows) for rows in classes]
    assert memory.degrees_of_freedom == len(offsets) - len(classes)
    np.testing.assert_allclose(memory.means, [rows.mean(axis=0) for rows in features], atol=1e-6)
    np.testing.assert_allclose(memory.encoder_means, seen, atol=1e-6)
    # Each time that two groups are joined, their gap has a blur in it.
    assert np.trace(memory.scatter) == pytest.approx(np.square(offsets).sum(), abs=1.5 * joins + 1e-3)
    assert np.linalg.eigvalsh(memory.scatter).min() > -1e-4


@given(SIZES, st.integers(0, 99), st.data())
def test_classes_merge_alike_in_any_order(sizes, seed, data):
    classes = batches(sizes, seed)
    memory = update_memory(None, embedded(classes), len(classes))
    while len(classes) > 1:
        order, count = data.draw(st.permutations(range(len(classes)))), data.draw(st.integers(2, len(classes)))
        groups = [order[:count], *([label] for label in order[count:])]
        memory = regroup_classes(memory, groups)
        classes = [np.concatenate([classes[label] for label in group]) for group in groups]
        assert_is_of(memory, classes, len(sizes) - len(classes))


@given(SIZES, st.integers(0, 99), st.data())
def test_photos_join_their_class_alike_in_any_order(sizes, seed, data):
    memory, classes = None, []
    for rows in data.draw(st.permutations(batches(sizes, seed))):
        label = data.draw(st.integers(0, len(classes)))
        if label == len(classes):
            memory, classes = update_memory(memory, embedded([rows]), 1), [*classes, rows]
        else:
            memory, classes[label] = (
                update_memory(memory, embedded([rows]), 0, [label]),
                np.vstack([classes[label], rows]),
            )
        assert_is_of(memory, classes, len(sizes) - len(classes))


@given(SIZES, st.integers(0, 99))
def test_a_retired_class_leaves_its_scatter_and_comes_back_whole(sizes, seed):
    classes = batches(sizes, seed)
    whole = update_memory(None, embedded(classes), len(classes))
    retired = regroup_classes(whole, [[label] for label in range(1, len(classes))])
    np.testing.assert_allclose(retired.within(10), whole.within(10), atol=1e-6)
    restored = restore_class(retired, whole, 0)
    assert_is_of(restored, [*classes[1:], classes[0]])
    np.testing.assert_allclose(restored.scatter, whole.scatter, atol=1e-4)
    np.testing.assert_array_equal(restored.directions[-1], whole.directions[0])


@pytest.mark.parametrize("backbone", [False, True])
@pytest.mark.parametrize("count", [12, 200])
def test_the_means_are_those_of_the_images_that_are_left(backbone, count):
    images = World(backbone=backbone).images([0, 1, 2], count)
    wrong = np.isin(np.arange(len(images)), [0, 3, 5, count + 1])
    found, expected = (
        withdraw_images(update_memory(None, images, 3), images[wrong]),
        update_memory(None, images[~wrong], 3),
    )
    assert found.counts.tolist() == expected.counts.tolist()
    for name in ("means", *["encoder_means"] * backbone):
        assert np.allclose(getattr(found, name), getattr(expected, name), atol=1e-4), name


def test_wrong_labels_take_their_gap_along_when_they_are_withdrawn():
    images = World().images([0, 1], 60)
    mislabelled = EmbeddedImages(images.features, np.where(np.arange(120) < 80, 0, 1))
    before = update_memory(None, mislabelled, 2)
    after = withdraw_images(before, mislabelled[60:80])
    gap = unit_length(after.means[1] - after.means[0])
    assert gap @ after.scatter @ gap < 0.2 * gap @ before.scatter @ gap


def test_a_class_that_loses_every_image_can_take_others():
    world = World()
    images, others = world.images([0, 1], 5), world.images([2], 5)
    emptied = withdraw_images(update_memory(None, images, 2), images[images.labels == 1])
    found = update_memory(emptied, others, 0, [1])
    expected = update_memory(update_memory(None, images[images.labels == 0], 1), others, 1)
    assert np.allclose(found.means, expected.means, atol=1e-5)
    assert found.counts.tolist() == expected.counts.tolist()
