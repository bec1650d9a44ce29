"""Reasons that light the background."""

import numpy as np
import pytest

from ccbm.serve.reports.findings import Background, Backgrounds, Weighing

MIDDLE = np.pad(np.ones((4, 4)), 2)
RIM, EVEN = 1 - MIDDLE, np.ones((8, 8))


def find(grids, distance=1.0):
    """Each image has one reason, "green skin", with the given map."""
    backgrounds, one = Backgrounds(["green skin"]), np.ones(1)
    weighing = Weighing(0, 1, False, np.array([0]), distance * one, one, one, [0], [0], 0.0)
    for grid in grids:
        backgrounds.add({"top_concepts": np.array([0]), "concept_maps": grid[None]}, weighing)
    return backgrounds.worst()


def test_a_phrase_that_mostly_lights_the_rim_is_found():
    assert find([RIM] * 4 + [MIDDLE] * 2) == [Background("green skin", 4, 6)]


@pytest.mark.parametrize(
    "grids",
    [[RIM] * 3, [RIM] * 4 + [MIDDLE] * 4, [EVEN] * 5, [np.ones((1, 1))] * 5],
    ids=["too few", "too seldom", "everywhere", "no rim"],
)
def test_other_maps_are_no_finding(grids):
    assert find(grids) == []


def test_a_reason_that_is_absent_has_no_place():
    assert find([RIM] * 5, distance=-1.0) == []
