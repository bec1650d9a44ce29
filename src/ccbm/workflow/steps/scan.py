"""Compare a task's recorded examples with its files as they are now."""

from dataclasses import dataclass
from functools import partial

from ccbm.data.datasets import still_exists
from ccbm.data.examples import Example, usable
from ccbm.data.folders import rehash_files
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store
from ccbm.workflow.steps.embedders import Embedders


@dataclass(frozen=True)
class TaskScan:
    """A task's examples as `recorded` and as `current`. The `lost` are neither on disk nor in every model's cache."""

    task: int
    recorded: TaskExamples
    current: TaskExamples
    lost: set[Example]


def rehash_task(store: Store, task: int, examples: TaskExamples) -> TaskExamples:
    return examples.map(partial(rehash_files, stamps=store.stamps(task)))


def photos_were_removed(store: Store, task: int, recorded: TaskExamples, current: TaskExamples) -> bool:
    """Say whether a learned task's photos have been cleared away. Files that now have their names are other photos."""
    pairs = [(old, new) for old, new in zip(recorded.all, current.all, strict=True) if not old.problem]
    changed = sum(old.key != new.key for old, new in pairs)
    return store.is_learned(task) and (2 * changed > len(pairs) or not all(still_exists(old) for old, _ in pairs))


def scan_task(store: Store, embedders: Embedders, task: int) -> TaskScan:
    """Find the files that have changed or gone. This embeds and writes nothing."""
    recorded = store.examples(task)
    current = rehash_task(store, task, recorded)
    changed = [old for old, new in zip(recorded.all, current.all, strict=True) if old.key != new.key]
    displaced: list[Example] = []
    if changed and photos_were_removed(store, task, recorded, current):
        current, displaced = recorded, usable(changed)
    lost = {
        example
        for embedder in embedders.image_embedders
        for example in (*embedder.gone(usable(current.all)), *embedder.missing(displaced))
    }
    return TaskScan(task, recorded, current, lost)
