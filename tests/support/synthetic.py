"""Lessons with a known answer: each class's images lie along its own three concepts."""

from dataclasses import replace

import numpy as np

from ccbm.cbm.strategies import strategy_named
from ccbm.cbm.strategies.anchored.strategy import Anchored
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, Schedule, TrainingTask
from ccbm.core.arrays import unit_length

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
            return EmbeddedImages(vectors, labels)
        return EmbeddedImages((vectors @ self.mixing).astype("f"), labels, vectors)

    def lesson(self, classes, count=30, most=10, edits=()):
        """Each class owns its three true concepts and three idle ones."""
        fitting = self.images(classes, count)
        return TrainingTask(
            owned={f"class {label}": [f"concept {6 * label + i}" for i in range(6)] for label in classes},
            fitting=fitting,
            validation=self.images(classes, np.minimum(np.asarray(count) // 3, 10)),
            final=fitting,
            rules=FitOptions({f"concept {index}": text for index, text in enumerate(self.texts)}, edits, most),
        )

    def learn(self, tasks, strategy=None, settings=None, **options):
        return self.follow([self.lesson(classes, **options) for classes in tasks], strategy, settings)

    def follow(self, lessons, strategy=None, settings=None):
        """The checkpoint after each lesson, by a named strategy or a quick `anchored`."""
        learner = strategy_named(strategy, settings) if strategy else QUICK
        names = {f"class {label}": text for label, text in enumerate(self.texts[::6])}
        checkpoints = []
        for index, lesson in enumerate(lessons):
            lesson = replace(lesson, history=lessons[:index].copy, names=names)
            checkpoints.append(learner.learn(checkpoints[-1] if checkpoints else None, lesson)[0])
        return checkpoints

    def accuracy(self, checkpoint, classes):
        images = self.images(classes, 50)
        return (checkpoint.model.labels(images.features) == np.array(classes)[images.labels]).mean()
