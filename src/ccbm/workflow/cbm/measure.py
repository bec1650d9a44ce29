"""Measure a model on everything held out so far, or estimate where that has been purged."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.estimates import AccuracyEstimator
from ccbm.cbm.evaluation.metrics import Evaluation, summarise
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.errors import CcbmError
from ccbm.store import Store
from ccbm.store.records import LearnedRecord


def relabelled(catalogue: Catalogue, taught: list[str], images: EmbeddedImages) -> EmbeddedImages:
    """A task's images under the model's labels, without those of retired classes."""
    labels = catalogue.labels(taught)[images.labels]
    return replace(images, labels=labels)[labels >= 0]


def by_label(catalogue: Catalogue, counts: dict[str, int]) -> dict[int, int]:
    """`relabelled`, for numbers of images by class name."""
    labels = np.repeat(catalogue.labels(list(counts)), np.array(list(counts.values()), np.int64))
    return Counter(labels[labels >= 0].tolist())


def measure(
    store: Store, task: int, checkpoint: Checkpoint, own: EmbeddedImages | None = None
) -> tuple[list[int], list[int], list[int]]:
    """By task, how many images are right and how many there are; and the tasks that are estimated.

    `own` are the held-out images of `task` itself, while they are not yet stored.
    """
    catalogue, estimator = store.catalogue(task), AccuracyEstimator(checkpoint)
    correct, totals, estimated = [], [], []
    for number in range(1, task + 1):
        record = store.task(number)
        if record.purged:
            counts = by_label(catalogue, record.purged.held_out)
            totals.append(sum(counts.values()))
            correct.append(round(estimator.right(counts, record.purged.spread)) if counts else 0)
            estimated += [number] if counts else []
            continue
        images = own if own is not None and number == task else store.held_out(number)[0]
        images = relabelled(catalogue, record.taught, images)
        totals.append(len(images))
        correct.append(int((checkpoint.model.labels(images.features) == images.labels).sum()) if len(images) else 0)
    return correct, totals, estimated


def evaluation_of(store: Store, record: LearnedRecord) -> Evaluation:
    if not any(map(any, record.totals)):
        raise CcbmError(
            "There are no held-out images to measure on: no test data, and under three photos a class. "
            "Run: cc tasks add DATA --test TEST_DATA"
        )
    purged = [task for task in range(1, len(record.totals) + 1) if store.task(task).purged]
    return summarise(record.correct, record.totals, list(record.measured_on), record.estimated, purged)
