import numpy as np

from ccbm.conceptbank.evidence import find_nearest_classes


def test_the_nearest_come_first_whatever_their_length():
    centroids = np.array([[1, 0], [0.1, 0.01], [9, 9], [0, 1]])
    found = find_nearest_classes(["lemon", "lime", "pear", "milk"], centroids)
    assert (found["lemon"], found["milk"]) == (["lime", "pear"], ["pear", "lime"])


def test_no_class_is_its_own_look_alike():
    assert find_nearest_classes(["a"], np.ones((1, 2))) == {"a": []}
    assert find_nearest_classes(["a", "b", "c"], np.ones((3, 2)), count=1) == {"a": ["b"], "b": ["a"], "c": ["a"]}
