"""Embed the images of a scanned task that the cache lacks, and record those that cannot be used."""

import logging
from dataclasses import dataclass, replace

from ccbm.core.cluster import Cluster
from ccbm.data.examples import Example, usable
from ccbm.embedding.images import FillResult
from ccbm.embedding.patches import choose_patch_photos
from ccbm.errors import CcbmError, DataGoneError, listing, stop_if_strict
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.scan import TaskScan

log = logging.getLogger(__name__)

_GONE = "the file is gone"


@dataclass(frozen=True)
class EmbeddedTask:
    """A task's examples, of which all usable ones are cached, and what it took to `fill` the cache."""

    examples: TaskExamples
    fill: FillResult


def embed_task(
    store: Store, embedders: Embedders, scan: TaskScan, strict: bool = False, cluster: Cluster | None = None
) -> EmbeddedTask:
    _check_enough_is_left(store, scan)
    _stop_at_problems(_mark_problems(scan, {}), strict)
    present = usable(scan.current.all)
    present = [example for example in present if example not in scan.lost] if scan.lost else present
    samples = choose_patch_photos(_mark_problems(scan, {}).training, store.task(scan.task).classes)
    fill = fill_caches(embedders, present, [photo for sample in samples for photo in sample], cluster)
    examples = _mark_problems(scan, fill.problems)
    _stop_at_problems(examples, strict)
    if not store.is_learned(scan.task):
        store.revise_task(scan.task, scan.recorded, examples)
    require_usable_images(store.task(scan.task).classes, examples.training)
    warn_of_skipped(examples.all)
    return EmbeddedTask(examples, fill)


def require_usable_images(classes: list[str], training: list[Example]) -> None:
    """Raise if one of the classes has no image that can be used."""
    if empty := set(classes) - {example.label for example in usable(training)}:
        causes = (f"{example.location}: {example.problem}" for example in training if example.label in empty)
        cause = next(causes, "All are purged, or count for another class")
        raise CcbmError(f"No image of {listing(sorted(empty))} can be used. {cause}.")


def warn_of_skipped(examples: list[Example]) -> None:
    for example in examples:
        if example.problem:
            log.warning("Skipped %s: %s.", example.location, example.problem)


def _check_enough_is_left(store: Store, scan: TaskScan) -> None:
    """Raise if a class has lost all its images, or a learned task any: it must not be learned again from a part."""
    record, is_learned = store.task(scan.task), store.is_learned(scan.task)
    if record.lost_images:
        raise DataGoneError(
            f"Task {scan.task} is {'' if record.purged else 'partly '}purged, so it cannot be learned again."
        )
    if not scan.lost:
        return
    classes_left = {example.label for example in usable(scan.current.training) if example not in scan.lost}
    if is_learned or set(record.image_classes) - classes_left:
        raise DataGoneError(
            f"{len(scan.lost)} images of task {scan.task} are neither on disk nor in the cache, such as "
            f"{min(example.location for example in scan.lost)}. Put them back"
            + ("." if is_learned else f", or run: cc tasks remove {scan.task}")
        )


def fill_caches(
    embedders: Embedders, examples: list[Example], sample: list[Example], cluster: Cluster | None
) -> FillResult:
    """Cache the examples' vectors from the encoder and any backbone, and the patches of the `sample`."""
    total = FillResult()
    for embedder in embedders.image_embedders:
        fill = embedder.fill([example for example in examples if example.key not in total.problems], cluster, sample)
        total.encoded |= fill.encoded
        total.imported |= fill.imported
        total.problems |= fill.problems
    return total


def _mark_problems(scan: TaskScan, problems: dict[str, str]) -> TaskExamples:
    """Mark the lost examples, and those whose keys have `problems`."""

    def mark(example: Example) -> Example:
        if example in scan.lost:  # It keeps its place without its key, so that it counts again if it comes back.
            return Example(example.label, "", example.path, example.row, _GONE)
        return replace(example, problem=problems[example.key]) if example.key in problems else example

    return scan.current.map(lambda examples: list(map(mark, examples))) if scan.lost or problems else scan.current


def _stop_at_problems(examples: TaskExamples, strict: bool) -> None:
    for example in examples.all:
        if example.problem:
            stop_if_strict(strict, example.location, example.problem)
