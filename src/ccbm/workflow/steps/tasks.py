"""Add data to a project as tasks."""

import logging
from dataclasses import replace
from pathlib import Path

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.strategies import ANCHORED
from ccbm.core.files import digest
from ccbm.data.datasets import has_test_split, image_bytes, is_embedding, read_dataset, read_order, still_exists
from ccbm.data.examples import Example, cut_into_tasks, usable
from ccbm.data.folders import rehash_files
from ccbm.data.images import decode
from ccbm.errors import CcbmError, ImageError, listing, stop_if_strict
from ccbm.store.records import TaskRecord
from ccbm.store.store import Store, TaskExamples
from ccbm.workflow.steps.cache import photos_were_removed
from ccbm.workflow.steps.copies import warn_of_copies

log = logging.getLogger(__name__)

_ByClass = dict[str, list[Example]]


def add_tasks(
    store: Store,
    data: Path,
    test: Path | None,
    first: int | None,
    increment: int | None,
    seed: int | None,
    strict: bool = False,
) -> tuple[list[int], list[int]]:
    """Make tasks of the new classes and photos in `data`. Returns them, and the tasks that have its other classes."""
    models = [name for name in (store.settings.encoder, store.settings.backbone) if name]
    catalogue, number = store.catalogue(), len(store.tasks()) + 1
    dataset = read_dataset(data, models)
    test = test or (data if has_test_split(data) else None)
    new = [name for name in dataset.classes if name not in catalogue]
    if retired := [name for name in dataset.classes if catalogue.is_retired(name)]:
        log.warning("Passing over retired classes: %s. To bring one back, run: cc classes restore", listing(retired))
    catalogue.add(number, new)
    training = _by_class(dataset.examples, catalogue)
    tests = _by_class(read_dataset(test, models, "test").examples, catalogue) if test else {}
    if not training:
        raise CcbmError(f"{data} holds only retired classes.")
    if test and not tests.keys() & training.keys():
        raise CcbmError(f"{test} has none of the classes in {data} ({listing(training)}). Classes match by name.")
    if strict:
        _check_all(_gathered(training, list(training)) + _gathered(tests, list(training)))
    if empty := [name for name in new if not usable(training[name])]:
        example = training[empty[0]][0]
        raise CcbmError(f"No image of {listing(empty)} can be used. {example.location}: {example.problem}.")
    cuts = cut_into_tasks(new, first, increment, seed) if new else []
    met = [task for task in store.tasks() if training.keys() & set(map(catalogue.current, store.task(task).taught))]
    revised, extended = _known_classes(store, catalogue, met, training, tests)

    records = [TaskRecord(classes=cut) for cut in cuts or ([[]] if extended else [])]
    if extended:
        records[0].extended = extended
    tasks = [(own, TaskExamples(_gathered(training, own.taught), _gathered(tests, own.taught))) for own in records]
    if test and (untested := [name for name in new if name not in tests]):
        log.warning("The test data has no images of %s.", listing(untested))
    fresh = [*revised.values(), *(examples for _, examples in tasks)]
    for example in (example for examples in fresh for example in examples.all if example.problem):
        log.warning("Skipped %s: %s.", example.location, example.problem)
    warn_of_copies(store, catalogue, fresh)
    for task, extra in revised.items():
        old = store.examples(task)
        store.revise_task(task, old, TaskExamples(old.training + extra.training, old.test + extra.test))
        log.warning("Task %d has taken in new images of its classes.", task)
    return store.add_tasks(tasks), met


def remove_task(store: Store, task: int) -> None:
    store.task(task)
    if store.is_learned(task):
        raise CcbmError(f"Task {task} is learned, so it cannot be removed. See: cc tasks rollback --help")
    if task != store.tasks()[-1]:
        raise CcbmError(f"Later tasks build on task {task}. Start with: cc tasks remove {store.tasks()[-1]}")
    store.remove_task(task)


def photos_digest(examples: list[Example]) -> str:
    return digest(sorted({example.key for example in examples if example.key}))


def _check_all(examples: list[Example]) -> None:
    """Only decoding shows that a file is cut short."""
    for example in sorted(examples, key=read_order):
        try:
            if not is_embedding(example):
                decode(image_bytes(example))
        except ImageError as error:
            stop_if_strict(True, example.location, example.problem or str(error))


def _by_class(examples: list[Example], catalogue: Catalogue) -> _ByClass:
    """Under each class's present name. Classes that the project lacks or has retired are left out."""
    labels = {example.label for example in examples}
    names = {
        label: catalogue.current(label) for label in labels if label in catalogue and not catalogue.is_retired(label)
    }
    grouped: _ByClass = {}
    for example in examples:
        if name := names.get(example.label):
            grouped.setdefault(name, []).append(example if name == example.label else replace(example, label=name))
    return grouped


def _gathered(grouped: _ByClass, classes: list[str]) -> list[Example]:
    return [example for name in classes for example in grouped.get(name, [])]


def _known_classes(
    store: Store, catalogue: Catalogue, met: list[int], training: _ByClass, tests: _ByClass
) -> tuple[dict[int, TaskExamples], list[str]]:
    """Cut `training` and `tests` down to the images that are new, and find those of known classes a task.

    The last task, or one that is not yet learned, takes them in while all its files are there. Returns what each
    takes in, and the classes whose new images must go to a new task.
    """
    takers: dict[str, int] = {}
    for task in met:
        record, old = store.task(task), store.examples(task)
        for part, recorded in ((training, old.training), (tests, old.test)):
            keys = {(name, e.key) for name, own in _by_class(recorded, catalogue).items() for e in own}
            for name in part.keys() & set(map(catalogue.current, record.taught)):
                part[name] = [example for example in part[name] if (name, example.key) not in keys]
        for name, known in record.purged.photos.items() if record.purged else ():
            if photos_digest(training.get(catalogue.current(name), [])) == known:
                training[catalogue.current(name)] = []
    for task in met:
        record = store.task(task)
        names = list(dict.fromkeys(map(catalogue.current, record.taught)))
        if record.purged or not (_gathered(training, names) or _gathered(tests, names)):
            continue
        examples = store.examples(task).all
        if photos_were_removed(store, task, examples, rehash_files(examples, store.stamps(task))):
            continue
        paths = {example.path for example in examples if example.row is None}
        for part in (training, tests):  # A photo that changed in place is not new: building the cache notices that.
            part |= {name: [e for e in part[name] if e.path not in paths] for name in names if name in part}
        if (task == store.tasks()[-1] or not store.is_learned(task)) and all(map(still_exists, usable(examples))):
            takers |= dict.fromkeys(names, task)

    revised = {}
    for task in dict.fromkeys(takers.values()):
        names = [name for name, taker in takers.items() if taker == task]
        if (extra := TaskExamples(_gathered(training, names), _gathered(tests, names))).all:
            revised[task] = extra
    closed = [name for name in training if name not in takers and catalogue.tasks[catalogue.id_of(name)] in met]
    extended = [name for name in closed if usable(training[name])]
    if late := [name for name in closed if name not in extended and tests.get(name)]:
        log.warning("%s: learned already, so new test images come only with new training images.", listing(late))
    if extended and (model := store.model(1) or store.network(1)) and model.strategy != ANCHORED:
        raise CcbmError(
            f"{listing(extended)}: learned with {model.strategy}, which cannot take new images such as "
            f"{training[extended[0]][0].location}. Only {ANCHORED} can. Leave those classes out of the data."
        )
    return revised, extended
