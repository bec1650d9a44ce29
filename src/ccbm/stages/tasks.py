"""Add data to a project as tasks."""

import logging
from dataclasses import replace
from pathlib import Path

from ccbm.data.datasets import read_dataset
from ccbm.data.examples import Example, cut_into_tasks, usable
from ccbm.errors import CcbmError, listing
from ccbm.names import name_key
from ccbm.store import Store, TaskExamples

log = logging.getLogger(__name__)


def add_tasks(
    store: Store, data: Path, test: Path | None, first: int | None, increment: int | None, seed: int | None
) -> tuple[list[int], list[int]]:
    """Make tasks of the new classes in `data`. Returns them, and the tasks that have its other classes."""
    models = [name for name in (store.settings.encoder, store.settings.backbone) if name]
    known = {task: store.task(task).classes for task in store.tasks()}
    spelling = {name_key(name): name for classes in known.values() for name in classes}
    dataset = read_dataset(data, models)
    new = [name for name in dataset.classes if name_key(name) not in spelling]
    spelling |= {name_key(name): name for name in new}
    training = _by_class(dataset.examples, spelling)
    tests = _by_class(read_dataset(test, models, "test").examples, spelling) if test else {}
    if test and not tests.keys() & training.keys():
        raise CcbmError(f"{test} has none of the classes in {data} ({listing(training)}). Classes match by name.")
    if empty := [name for name in new if not usable(training[name])]:
        example = training[empty[0]][0]
        raise CcbmError(f"No image of {listing(empty)} can be used. {example.location}: {example.problem}.")
    cuts = cut_into_tasks(new, first, increment, seed) if new else []

    met = [task for task, classes in known.items() if training.keys() & set(classes)]
    revised = {task: _revised(store, task, training, tests) for task in met}
    for task, examples in revised.items():
        if examples:
            store.save_task(task, known[task], examples)
            log.warning("Task %d has taken in new images of its classes.", task)
    if met and new:
        log.warning("Only the new classes are added. The others belong to task %s.", listing(met))
    tasks = [(cut, TaskExamples(_gathered(training, cut), _gathered(tests, cut))) for cut in cuts]
    if test and (untested := [name for name in new if name not in tests]):
        log.warning("The test data has no images of %s.", listing(untested))
    for _, examples in tasks:
        _warn_of_copies(examples)
    return store.add_tasks(tasks), met


def remove_task(store: Store, task: int) -> None:
    store.task(task)
    if store.is_learned(task):
        raise CcbmError(f"Task {task} is learned. Only a task that is not yet learned can be removed.")
    if task != store.tasks()[-1]:
        raise CcbmError(f"Later tasks build on task {task}. Start with: cc tasks remove {store.tasks()[-1]}")
    store.remove_task(task)


def _by_class(examples: list[Example], spelling: dict[str, str]) -> dict[str, list[Example]]:
    """Under the project's spelling of each class. Classes that it does not have are left out."""
    names = {label: spelling.get(name_key(label)) for label in {example.label for example in examples}}
    grouped: dict[str, list[Example]] = {}
    for example in examples:
        if name := names[example.label]:
            grouped.setdefault(name, []).append(example if name == example.label else replace(example, label=name))
    return grouped


def _gathered(grouped: dict[str, list[Example]], classes: list[str]) -> list[Example]:
    return [example for name in classes for example in grouped.get(name, [])]


def _revised(
    store: Store, task: int, training: dict[str, list[Example]], tests: dict[str, list[Example]]
) -> TaskExamples | None:
    """The task with any images of its classes that it lacks, or None if it has them all.

    Taking them in means learning the task again, so it has to be the last, with all its files still there.
    """
    classes, old = store.task(task).classes, store.examples(task)
    extra = TaskExamples(
        _unseen(_gathered(training, classes), old.training), _unseen(_gathered(tests, classes), old.test)
    )
    if not extra.all:
        return None
    last = task == store.tasks()[-1] or not store.is_learned(task)
    if last and all(path.exists() for path in {example.path for example in usable(old.all)}):
        return TaskExamples(old.training + extra.training, old.test + extra.test)
    if not extra.training:
        log.warning("Task %d is closed, so it keeps the test images that it was learned with.", task)
        return None
    raise CcbmError(
        f"{listing(dict.fromkeys(example.label for example in extra.training))}: learned in task {task}, which cannot "
        f"take new images such as {extra.training[0].location} any more. Leave those classes out of the data."
    )


def _unseen(examples: list[Example], recorded: list[Example]) -> list[Example]:
    """A photo that changed in place is not new: building the cache notices that."""
    keys = {(example.label, example.key) for example in recorded}
    paths = {example.path for example in recorded if example.row is None}
    return [example for example in examples if (example.label, example.key) not in keys and example.path not in paths]


def _warn_of_copies(examples: TaskExamples) -> None:
    first: dict[str, Example] = {}
    doubles = [e.location for e in usable(examples.training) if first.setdefault(e.key, e).label != e.label]
    if doubles:
        log.warning("These images are also in another class: %s.", listing(doubles, most=3))
    if leaks := [example.location for example in usable(examples.test) if example.key in first]:
        log.warning("These test images are also training images, which flatters accuracy: %s.", listing(leaks, most=3))
