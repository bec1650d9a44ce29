"""Each class's mean embedding, by which classes are compared."""

import numpy as np

from ccbm.core.arrays import Floats, class_means, unit_length
from ccbm.workflow.steps.workspace import Workspace


def class_centroids(workspace: Workspace, last: int) -> Floats:
    """Return the centroid of each class in use after task `last`, by label. A merged class has its parts' mean."""
    store, catalogue = workspace.store, workspace.store.catalogue(last)
    centroids = np.concatenate([_task_centroids(workspace, t) for t in range(1, last + 1) if store.task(t).classes])
    labels = catalogue.labels(catalogue.first_names)
    return np.stack([centroids[labels == label].mean(axis=0) for label in range(len(catalogue.active))])


def _task_centroids(workspace: Workspace, task: int) -> Floats:
    """Read the centroids of a task's new classes from its bank, which outlasts its images, or else work them out."""
    if workspace.store.bank(task):
        return workspace.store.centroids(task)
    split = workspace.split(task)
    images = workspace.embedders.load(split.training, split.classes)
    return class_means(unit_length(images.encoded), images.labels, len(workspace.store.task(task).classes))
