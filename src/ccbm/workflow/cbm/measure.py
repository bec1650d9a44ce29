"""Measure a model on everything held out so far, or estimate where that has been purged."""

from collections import Counter

import numpy as np

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.estimates import AccuracyEstimator
from ccbm.cbm.training_task import EmbeddedImages, concatenate_images
from ccbm.store.records import AccuracyRow
from ccbm.store.store import Store
from ccbm.workflow.steps.relabelling import StandingExamples


def with_model_labels(catalogue: Catalogue, classes: list[str], images: EmbeddedImages) -> EmbeddedImages:
    """Relabel images whose labels count along `classes` as the model does, and drop those of retired classes."""
    images = images.relabel(catalogue.labels(classes))
    return images[images.labels >= 0]


def join_tasks(store: Store, task: int, parts: dict[int, EmbeddedImages]) -> EmbeddedImages:
    """Join the images of some tasks, labelled as the model of `task` labels them."""
    catalogue = store.catalogue(task)
    relabelled = [
        with_model_labels(catalogue, store.task(n).image_classes, part) for n, part in parts.items() if len(part)
    ]
    return concatenate_images(relabelled or list(parts.values())[:1])


def held_out_images(store: Store, task: int) -> EmbeddedImages:
    """Return all images that the saved model of `task` is measured on, under its labels."""
    standing = StandingExamples(store, task)
    return join_tasks(store, task, {number: standing.held_out(number)[0] for number in range(1, task + 1)})


def counts_by_label(catalogue: Catalogue, counts: dict[str, int]) -> dict[int, int]:
    """Turn numbers of images by class name into numbers by the model's label, without retired classes."""
    labels = np.repeat(catalogue.labels(list(counts)), np.array(list(counts.values()), np.int64))
    return Counter(labels[labels >= 0].tolist())


def measure(store: Store, task: int, checkpoint: Checkpoint, unsaved: EmbeddedImages | None = None) -> AccuracyRow:
    """Measure the model of `task` on each task so far. `unsaved` are its own held-out images, until they are stored."""
    catalogue, estimator, row = store.catalogue(task), AccuracyEstimator(checkpoint), AccuracyRow([], [], [])
    standing = StandingExamples(store, task)
    for number in range(1, task + 1):
        record = store.task(number)
        if record.purged:
            counts = counts_by_label(catalogue, record.purged.held_out)
            row.totals.append(sum(counts.values()))
            row.correct.append(round(estimator.count_correct(counts, record.purged.spread)) if counts else 0)
            row.estimated.extend([number] if counts else [])
            continue
        images = unsaved if unsaved is not None and number == task else standing.held_out(number)[0]
        images = with_model_labels(catalogue, record.image_classes, images)
        row.totals.append(len(images))
        row.correct.append(int((checkpoint.model.labels(images.features) == images.labels).sum()))
    return row
