"""Wrong labels, helpful photos and new classes, among synthetic embeddings."""

from dataclasses import replace

import numpy as np
import pytest

from ccbm.cbm.labelling import doubt_labels, find_new_groups, rank_by_benefit
from ccbm.cbm.matrices import add_ridge
from ccbm.cbm.shares import update_memory
from ccbm.cbm.statistics import PRIOR_IMAGES
from ccbm.core.arrays import unit_length
from tests.support.synthetic import WIDTH, World

NONE = np.empty((0, WIDTH), np.float32)


def test_the_closed_form_is_what_leaving_the_image_out_gives():
    images = World(4).images(range(4), 12)
    images.labels[0] = 2
    doubts = doubt_labels(images, 4, NONE)
    assert (np.flatnonzero(doubts.leads > 0).tolist(), doubts.rivals[0]) == ([0], 0)
    rest = update_memory(None, images[1:], 4)
    gaps = unit_length(images.features[0]) - rest.means
    distances = (gaps * np.linalg.solve(add_ridge(rest.within(PRIOR_IMAGES), 0.3), gaps.T).T).sum(axis=1)
    assert doubts.leads[0] == pytest.approx((distances[2] - distances[0]) / 2, rel=0.1)


def test_a_lone_photo_and_a_lone_class_are_never_doubted():
    images = World(2).images([0, 0], [5, 1])
    assert doubt_labels(images, 2, NONE).leads[-1] == -np.inf
    assert (doubt_labels(replace(images, labels=0 * images.labels), 1, NONE).leads < 0).all()


def test_twins_give_way_and_new_classes_are_grouped():
    world = World(6)
    (checkpoint,) = world.learn([[0, 1, 2, 3]])
    novelty, images = checkpoint.model.novelty, world.images(range(6), [10, 10, 10, 10, 8, 5])
    groups = find_new_groups(novelty, images.features)
    assert [images.labels[group].tolist() for group in groups] == [[4] * 8, [5] * 5]
    features = images.features[[0, 0, 1, 2]]
    assert rank_by_benefit(novelty, features, np.zeros(4, int), np.array([0.1, 0.1, 0.2, 3])).tolist() == [0, 2, 3, 1]
