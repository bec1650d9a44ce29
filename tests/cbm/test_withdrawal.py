import numpy as np
import pytest

from ccbm.cbm.statistics import update_memory, withdraw_images
from tests.support.synthetic import World


@pytest.mark.parametrize("backbone", [False, True])
@pytest.mark.parametrize("count", [12, 200])
def test_the_statistics_are_those_of_the_images_that_are_left(backbone, count):
    images = World(backbone=backbone).images([0, 1, 2], count)
    wrong = np.isin(np.arange(len(images)), [0, 3, 5, count + 1])
    found, expected = (
        withdraw_images(update_memory(None, images, 3), images[wrong]),
        update_memory(None, images[~wrong], 3),
    )
    assert found.counts.tolist() == expected.counts.tolist()
    for name in ("means", "scatter", *["encoder_means", "cross_scatter"] * backbone):
        assert np.allclose(getattr(found, name), getattr(expected, name), atol=1e-4), name
    own, right = (memory.directions[0].T @ memory.directions[0] for memory in (found, expected))
    assert np.linalg.norm(own - right) < (1e-4 if count == 12 else 0.25) * np.linalg.norm(right)


def test_a_class_that_loses_every_image_can_take_others():
    world = World()
    images, others = world.images([0, 1], 5), world.images([2], 5)
    emptied = withdraw_images(update_memory(None, images, 2), images[images.labels == 1])
    found = update_memory(emptied, others, 0, [1])
    expected = update_memory(update_memory(None, images[images.labels == 0], 1), others, 1)
    assert np.allclose(found.means, expected.means, atol=1e-5)
    assert np.allclose(found.scatter, expected.scatter, atol=1e-5)
