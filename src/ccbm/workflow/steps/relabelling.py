"""A photo whose label is corrected comes again in a new task. From that task on, its earlier example is void."""

from dataclasses import replace
from itertools import compress

import numpy as np

from ccbm.cbm.training_task import EmbeddedImages
from ccbm.data.examples import Example, usable
from ccbm.errors import CcbmError, listing
from ccbm.store.store import Store
from ccbm.workflow.steps.split import TaskSplit, split_as_recorded
from ccbm.workflow.steps.task_keys import tasks_with


class StandingExamples:
    """Each task's images as they stand after task `last`, by default after all."""

    def __init__(self, store: Store, last: int | None = None) -> None:
        self._store = store
        # By digest, the last task that corrects labels and has the photo: to learn from, and in any role.
        self._taught_in: dict[str, int] = {}
        self._seen_in: dict[str, int] = {}
        for task in store.tasks()[:last]:
            if store.record(task).relabelled:
                examples = store.examples(task)
                self._taught_in |= {example.key: task for example in usable(examples.training)}
                self._seen_in |= {example.key: task for example in usable(examples.all)}

    def split(self, task: int, split: TaskSplit | None = None) -> TaskSplit:
        """Return a task's split, by default that of its recorded examples, without the void examples."""
        split = split or split_as_recorded(self._store, task, self._store.examples(task))

        def standing(examples: list[Example], latest: dict[str, int]) -> list[Example]:
            return [example for example in examples if latest.get(example.key, task) <= task]

        fitting, validation = (standing(part, self._taught_in) for part in (split.fitting, split.validation))
        return replace(split, fitting=fitting, validation=validation, test=standing(split.test, self._seen_in))

    def held_out(self, task: int) -> tuple[EmbeddedImages, list[str]]:
        """Return the embeddings that a task is measured on, and their images' digests."""
        images, keys = self._store.held_out(task)
        kept = np.array([self._seen_in.get(key, task) <= task for key in keys], bool)
        return (images, keys) if kept.all() else (images[kept], list(compress(keys, kept)))


def find_withdrawn(store: Store, task: int) -> list[Example]:
    """List the earlier examples that are in the statistics of the model before `task`, and that `task` corrects."""
    previous = store.model(task - 1)
    if previous is None or not store.record(task).relabelled:
        return []
    keys, withdrawn = {example.key for example in usable(store.examples(task).training)}, []
    for earlier in (number for number in reversed(tasks_with(store, keys)) if number < task):
        examples = [example for example in usable(store.examples(earlier).training) if example.key in keys]
        unseen = set(store.held_out(earlier)[1] if previous.measured_on[earlier - 1] == "validation" else ())
        withdrawn += [example for example in examples if example.key not in unseen]
        if store.record(earlier).relabelled:  # It has withdrawn the still earlier ones.
            keys -= {example.key for example in examples}
    return withdrawn


def require_photos_left(emptied: list[str]) -> None:
    """Raise if corrections have `emptied` classes."""
    if emptied:
        raise CcbmError(
            f"Every photo that {listing(emptied)} was learned from is now in another class. If a folder was only "
            "renamed, run: cc classes rename OLD NEW. Otherwise merge or retire the class first: cc classes --help"
        )
