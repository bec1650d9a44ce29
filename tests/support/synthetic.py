"""Lessons with a known answer: each class's images lie along its own three concepts."""

import numpy as np

from ccbm.arrays import unit_length
from ccbm.cbm.lesson import Embedded, Lesson, Schedule
from ccbm.cbm.strategies.anchored import Anchored

WIDTH = 64
QUICK = Anchored(Schedule(steps=80))


class World:
    def __init__(self, classes=8, backbone=False):
        self.random = np.random.default_rng(0)
        self.texts = unit_length(self.random.normal(size=(classes * 6, WIDTH)))
        self.common = unit_length(self.random.normal(size=WIDTH))
        self.mixing = self.random.normal(size=(WIDTH, 80)) if backbone else None

    def images(self, classes, count):
        labels = np.repeat(np.arange(len(classes)), count)
        centres = np.stack([self.texts[6 * label : 6 * label + 3].sum(axis=0) for label in classes])
        vectors = (2 * self.common + centres[labels] + self.random.normal(0, 0.15, (len(labels), WIDTH))).astype("f")
        if self.mixing is None:
            return Embedded(vectors, labels)
        return Embedded((vectors @ self.mixing).astype("f"), labels, vectors)

    def lesson(self, classes, count=30, most=10):
        """Each class owns its three true concepts and three idle ones."""
        ids = [index for label in classes for index in range(6 * label, 6 * label + 6)]
        fitting = self.images(classes, count)
        return Lesson(
            classes=[f"class {label}" for label in classes],
            concepts=[f"concept {index}" for index in ids],
            texts=self.texts[ids],
            owned=[list(range(6 * i, 6 * i + 6)) for i in range(len(classes))],
            fitting=fitting,
            validation=self.images(classes, np.minimum(np.asarray(count) // 3, 10)),
            final=fitting,
            concepts_per_class=most,
        )

    def learn(self, tasks, **options):
        checkpoints = []
        for classes in tasks:
            checkpoints.append(
                QUICK.learn(checkpoints[-1] if checkpoints else None, self.lesson(classes, **options))[0]
            )
        return checkpoints
