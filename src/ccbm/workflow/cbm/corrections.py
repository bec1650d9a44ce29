"""Photos that a person has put right: those of a review, and those of a task that the model mostly gets wrong."""

import logging

from ccbm.cbm.training_task import EmbeddedImages
from ccbm.data.examples import Example
from ccbm.workflow.cbm.measure import with_model_labels
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

_MISTAKEN_SHARE = 0.5
_MOST_CORRECTIONS = 2000  # The latest. Earlier ones still count in their classes' statistics.


def note_corrections(workspace: Workspace, task: int) -> None:
    """Let a task of known classes learn all its photos if the model gets most of them wrong: they are no sample."""
    store, previous = workspace.store, workspace.store.model(task - 1)
    record = store.task(task)
    if not (previous and record.extended) or record.classes or record.learns_all or store.is_learned(task):
        return
    split = workspace.split(task)
    if not split.training:
        return
    images = workspace.embedders.load(split.training, split.classes)
    images = with_model_labels(store.catalogue(task - 1), split.classes, images)
    mistakes = int((store.checkpoint(task - 1, previous).model.labels(images.features) != images.labels).sum())
    if mistakes > _MISTAKEN_SHARE * len(images):
        workspace.learn_all(task)
        log.warning(
            "The model gets %d of task %d's %d photos wrong, so all are learned as corrections, and none is held out.",
            *(mistakes, task, len(images)),
        )


def load_corrections(workspace: Workspace, last: int) -> EmbeddedImages | None:
    """Load the corrections up to task `last` that are still cached, under that model's labels."""
    store, embedder = workspace.store, workspace.embedders.features
    if not (tasks := [task for task in range(1, last + 1) if store.record(task).learns_all]):
        return None
    catalogue, standing, examples = store.catalogue(last), StandingExamples(store, last), list[Example]()
    for task in tasks:
        examples += standing.split(task, workspace.split(task) if workspace.can_retrain(task) else None).training
    gone = set(embedder.missing(examples))
    examples = [example for example in examples if example not in gone][-_MOST_CORRECTIONS:]
    images = EmbeddedImages(embedder(examples), catalogue.labels([example.label for example in examples]))
    return images[images.labels >= 0]
