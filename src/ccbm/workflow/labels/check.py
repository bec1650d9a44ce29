"""Rank the training labels that look wrong, in learned and waiting tasks alike."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ccbm.cbm.labelling import doubt_labels
from ccbm.core.arrays import Floats
from ccbm.data.examples import Example
from ccbm.errors import CcbmError, listing
from ccbm.store.store import Store
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Suspect:
    """A training image under its class's present name. `doubt` is the lead of the `suggested` class, in log-odds."""

    example: Example
    suggested: str
    doubt: float


def find_suspects(workspace: Workspace) -> list[Suspect]:
    """List the images that a discriminant which has not seen them gives another label, the surest first."""
    examples = _training_examples(workspace)
    classes = list(dict.fromkeys(example.label for example in examples))
    if not classes:
        raise CcbmError("No training photo is left to check: all are purged, or gone from the disk and the cache.")
    images = workspace.embedders.load(examples, classes)
    others = _remembered_means(workspace.store, set(classes))
    remembered = np.array(list(others.values()), np.float32).reshape(-1, images.features.shape[1])
    (rivals, leads), names = doubt_labels(images, len(classes), remembered), [*classes, *others]
    if lone := [name for name, count in zip(classes, np.bincount(images.labels), strict=True) if count == 1]:
        log.warning("A class's only photo cannot be checked against others: %s.", listing(lone))
    worst_first = np.argsort(-leads, kind="stable")[: int((leads > 0).sum())]
    return [Suspect(examples[row], names[rivals[row]], float(leads[row])) for row in worst_first]


def _training_examples(workspace: Workspace) -> list[Example]:
    """Embed and list the training images that still count, under the present names of classes that are in use."""
    store = workspace.store
    catalogue, standing, examples, incomplete = store.catalogue(), StandingExamples(store), [], []
    for task in (task for task in store.require_tasks() if store.record(task).has_images):
        if workspace.can_retrain(task):
            examples += standing.split(task, workspace.split(task)).training
        else:
            recorded = standing.split(task).training
            gone = {e for embedder in workspace.embedders.image_embedders for e in embedder.missing(recorded)}
            examples += [example for example in recorded if example not in gone]
            incomplete.append(task)
    if incomplete and examples:
        log.warning("Photos of task %s are purged or gone, and their labels are not checked.", listing(incomplete))
    labels = {example.label for example in examples}
    names = {label: catalogue.current(label) for label in labels if not catalogue.is_retired(label)}
    return [replace(example, label=names[example.label]) for example in examples if example.label in names]


def _remembered_means(store: Store, at_hand: set[str]) -> dict[str, Floats]:
    """Return the means of the classes that were learned from photos, of which none is `at_hand`."""
    task = store.latest_task()
    if not (record := store.model(task)) or at_hand.issuperset(store.catalogue(task).classes):
        return {}
    checkpoint = store.checkpoint(task, record)
    classes = zip(checkpoint.model.head.classes, checkpoint.memory.means, checkpoint.memory.counts, strict=True)
    return {name: mean for name, mean, count in classes if count and name not in at_hand}
