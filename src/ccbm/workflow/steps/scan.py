"""Compare a task's recorded examples with its files as they are now. A learned task keeps its examples."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from ccbm.core.progress import stage
from ccbm.data.datasets import inspect_photos, still_exists
from ccbm.data.examples import Example, digests_of, usable
from ccbm.data.folders import rehash_files
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.task_keys import tasks_with

_REPLACED = "it has become a copy of a known or purged photo"


@dataclass(frozen=True)
class TaskScan:
    """A task's examples as `recorded` and as `current`. The `lost` are neither on disk nor in every model's cache."""

    task: int
    recorded: TaskExamples
    current: TaskExamples
    lost: set[Example]


def current_examples(store: Store, task: int, recorded: TaskExamples | None = None) -> TaskExamples:
    """Return a task's examples. Until it is learned, a file that has changed counts as it is now."""
    recorded = recorded or store.examples(task)
    if store.is_learned(task):
        return recorded
    current = recorded.map(partial(rehash_files, stamps=store.stamps(task)))
    changed = {new for old, new in zip(recorded.all, current.all, strict=True) if old.key != new.key}
    if not changed:
        return current
    inspected = {example.key: example for example in inspect_photos(list(changed))}
    counts = Counter(current.keys)
    sharing = [other for other in tasks_with(store, digests_of(inspected.values())) if other != task]
    others = digests_of(example for other in sharing for example in store.examples(other).all)
    purged = store.purged_photos().find(list(inspected.values()))

    def admit(example: Example) -> Example:
        photo = inspected[example.key]
        if photo.key in purged or counts[photo.key] > 1 or others.intersection([photo.key, *photo.pixels[:1]]):
            return Example(example.label, "", example.path, problem=_REPLACED)
        return replace(example, pixels=photo.pixels, decoding=photo.decoding)

    return current.map(lambda part: [admit(e) if e in changed else e for e in part])


def follow_moves(examples: TaskExamples, places: Mapping[str, Example]) -> TaskExamples:
    """Point each example that is no longer in its place to where `places` has a photo with its key."""

    def follow(example: Example) -> Example:
        found = places.get(example.key, example)
        is_moved = found.location != example.location and not still_exists(example)
        return replace(found, label=example.label) if is_moved else example

    return examples.map(lambda part: [follow(example) for example in part])


@stage("Checking the files")
def scan_task(store: Store, embedders: Embedders, task: int) -> TaskScan:
    """Find the files that have changed or gone. This embeds nothing, and changes no task."""
    recorded = store.examples(task)
    current = current_examples(store, task, recorded)
    missing = list({e: None for embedder in embedders.image_embedders for e in embedder.missing(usable(current.all))})
    now = rehash_files(missing, store.stamps(task)) if store.is_learned(task) else missing
    lost = {old for old, new in zip(missing, now, strict=True) if old.key != new.key or not still_exists(old)}
    return TaskScan(task, recorded, current, lost)
