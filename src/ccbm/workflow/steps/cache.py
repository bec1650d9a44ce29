"""Bring tasks' embeddings and activations into the cache ahead of need."""

import logging
from dataclasses import dataclass, field

from ccbm.cbm.edits import all_concepts
from ccbm.conceptbank.bank import concepts_by_class
from ccbm.core.arrays import Floats
from ccbm.core.cluster import Cluster
from ccbm.data.examples import usable
from ccbm.embedding.activations import cached_activations
from ccbm.errors import DataGoneError
from ccbm.store.layout import Item
from ccbm.workflow.steps.embed import EmbeddedTask, embed_task
from ccbm.workflow.steps.scan import scan_task
from ccbm.workflow.steps.split import TaskSplit, split_task
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass
class CacheSummary:
    """What a cache build did. Of `images`, some were `encoded`, some `imported` from a file, and the rest `cached`."""

    tasks: list[int] = field(default_factory=list)
    images: int = 0
    encoded: int = 0
    imported: int = 0
    cached: int = 0
    concepts: int = 0
    phrases_encoded: int = 0
    skipped: list[dict[str, str]] = field(default_factory=list)


def training_activations(workspace: Workspace, split: TaskSplit, concepts: list[str]) -> Floats:
    """Return the activations of `split.training` x `concepts`, through the cache."""
    folder, embedders = workspace.store.path(Item.ACTIVATIONS), workspace.embedders
    return cached_activations(folder, embedders.images, split.training, embedders.texts(concepts))


def build_cache(workspace: Workspace, task: int | None, strict: bool, cluster: Cluster | None) -> CacheSummary:
    """Cache one task, or all. Among all, a learned task whose images are gone is passed over: it needs no cache."""
    store, embedders = workspace.store, workspace.embedders
    summary, phrases_before = CacheSummary(), embedders.texts.encoded
    for number in store.require_tasks() if task is None else [task]:
        record, bank = store.task(number), store.bank(number)
        try:
            embedded = embed_task(store, embedders, scan_task(store, embedders, number), strict, cluster)
        except DataGoneError:
            if task is not None or not store.is_learned(number):
                raise
            log.info("Task %d is learned and its images are gone, so it needs no cache.", number)
            continue
        _count_task(summary, number, embedded)
        if bank and (concepts := all_concepts(concepts_by_class(bank.concepts, record.classes))):
            split = split_task(record.image_classes, embedded.examples)
            summary.concepts += training_activations(workspace, split, concepts).shape[1]
    summary.phrases_encoded = embedders.texts.encoded - phrases_before
    return summary


def _count_task(summary: CacheSummary, task: int, embedded: EmbeddedTask) -> None:
    examples, fill = embedded.examples.all, embedded.fill
    count = len(usable(examples))
    summary.tasks.append(task)
    summary.images += count
    summary.encoded += len(fill.encoded)
    summary.imported += len(fill.imported)
    summary.cached += count - len(fill.encoded | fill.imported)
    summary.skipped += [{"path": example.location, "error": example.problem} for example in examples if example.problem]
