"""Find out which incoming images of known classes are new, and which task they go to."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.strategies import strategies_that
from ccbm.core.files import digest
from ccbm.data.datasets import still_exists
from ccbm.data.examples import Example, usable
from ccbm.errors import CcbmError, listing
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store
from ccbm.workflow.steps.scan import photos_were_removed, rehash_task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExamplesByClass:
    training: dict[str, list[Example]]
    test: dict[str, list[Example]]

    def select(self, classes: list[str]) -> TaskExamples:
        training, test = ([e for name in classes for e in part.get(name, [])] for part in (self.training, self.test))
        return TaskExamples(training, test)


@dataclass(frozen=True)
class Placement:
    """Where new images of known classes go.

    Of the `tasks` that have those classes, some take `additions`. The images of the `extended` classes need a new task.
    """

    tasks: list[int]
    additions: dict[int, TaskExamples]
    extended: list[str]


def group_by_class(examples: list[Example], catalogue: Catalogue) -> dict[str, list[Example]]:
    """Group examples under their classes' present names. Classes that the project lacks or has retired are left out."""
    labels = {example.label for example in examples}
    names = {
        label: catalogue.current(label) for label in labels if label in catalogue and not catalogue.is_retired(label)
    }
    grouped: dict[str, list[Example]] = {}
    for example in examples:
        if name := names.get(example.label):
            grouped.setdefault(name, []).append(example if name == example.label else replace(example, label=name))
    return grouped


def photos_digest(examples: Iterable[Example]) -> str:
    return digest(sorted({example.key for example in examples if example.key}))


def place_known_images(store: Store, catalogue: Catalogue, incoming: ExamplesByClass) -> Placement:
    """Drop from `incoming` the images that the project has, and find a task for the rest of the known classes'.

    The last task, or one that is not yet learned, takes them in while all its files are there.
    """
    task_classes = {
        task: names
        for task in store.tasks()
        if incoming.training.keys()
        & (names := [*dict.fromkeys(map(catalogue.current, store.task(task).image_classes))])
    }
    for task, names in task_classes.items():
        _drop_recorded(store, catalogue, task, names, incoming)
    takers: dict[str, int] = {}
    for task, names in task_classes.items():
        if store.task(task).purged or not incoming.select(names).all:
            continue
        recorded = store.examples(task)
        if photos_were_removed(store, task, recorded, rehash_task(store, task, recorded)):
            continue
        _drop_changed_in_place(recorded, names, incoming)
        if (task == store.tasks()[-1] or not store.is_learned(task)) and all(map(still_exists, usable(recorded.all))):
            takers |= dict.fromkeys(names, task)
    additions = {}
    for task in dict.fromkeys(takers.values()):
        if (examples := incoming.select([name for name, taker in takers.items() if taker == task])).all:
            additions[task] = examples
    closed = [n for n in incoming.training if n not in takers and catalogue.tasks[catalogue.id_of(n)] in task_classes]
    return Placement(list(task_classes), additions, _extended_classes(store, closed, incoming))


def _drop_recorded(store: Store, catalogue: Catalogue, task: int, names: list[str], incoming: ExamplesByClass) -> None:
    purged, recorded = store.task(task).purged, store.examples(task)
    for part, examples in ((incoming.training, recorded.training), (incoming.test, recorded.test)):
        keys = {(name, e.key) for name, group in group_by_class(examples, catalogue).items() for e in group}
        for name in part.keys() & names:
            part[name] = [example for example in part[name] if (name, example.key) not in keys]
    for name, purged_digest in purged.photos.items() if purged else ():
        if photos_digest(incoming.training.get(catalogue.current(name), [])) == purged_digest:
            incoming.training[catalogue.current(name)] = []


def _drop_changed_in_place(recorded: TaskExamples, names: list[str], incoming: ExamplesByClass) -> None:
    """Drop the files that the task has under the same path. They are not new: its next scan notices the change."""
    paths = {example.path for example in recorded.all if example.row is None}
    for part in (incoming.training, incoming.test):
        for name in part.keys() & names:
            part[name] = [example for example in part[name] if example.path not in paths]


def _extended_classes(store: Store, closed: list[str], incoming: ExamplesByClass) -> list[str]:
    """Pick, of the classes whose tasks take no more images, those that have new training images."""
    extended = [name for name in closed if usable(incoming.training[name])]
    if late := [name for name in closed if name not in extended and incoming.test.get(name)]:
        log.warning("%s: learned already, so new test images come only with new training images.", listing(late))
    capable = strategies_that(lambda strategy: strategy.changes_classes)
    if extended and (model := store.model(1) or store.network(1)) and model.strategy not in capable:
        raise CcbmError(
            f"{listing(extended)}: learned with {model.strategy}, which cannot take new images such as "
            f"{incoming.training[extended[0]][0].location}. Only {listing(capable)} can. "
            "Leave those classes out of the data."
        )
    return extended
