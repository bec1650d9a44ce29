"""Read the data that a command was given, and match its classes with the project's."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from ccbm.data.datasets import has_test_split, read_dataset
from ccbm.data.options import ReadOptions
from ccbm.errors import CcbmError, listing
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewData:
    """Data to add, cut into tasks of `first` classes and then `increment` at a time, shuffled if there is a `seed`."""

    data: Path
    test: Path | None = None
    first: int | None = None
    increment: int | None = None
    seed: int | None = None
    strict: bool = False
    options: ReadOptions = field(default_factory=ReadOptions)


def read_new_data(store: Store, new_data: NewData) -> tuple[list[str], TaskExamples]:
    """Return the present names of the data's classes that are not retired, and all its examples as it labels them."""
    catalogue = store.catalogue()
    data, models = new_data.data, [name for name in (store.settings.encoder, store.settings.backbone) if name]
    dataset = read_dataset(data, models)
    test = new_data.test or (data if has_test_split(data) else None)
    new_classes = [name for name in dataset.classes if name not in catalogue]
    if retired := [name for name in dataset.classes if catalogue.is_retired(name)]:
        log.warning("Passing over retired classes: %s. To bring one back, run: cc classes restore", listing(retired))
    catalogue.add(len(store.tasks()) + 1, new_classes)
    classes = list(dict.fromkeys(catalogue.current(name) for name in dataset.classes if name not in retired))
    if not classes:
        raise CcbmError(f"{data} holds only retired classes.")
    if not test:
        return classes, TaskExamples(dataset.examples, [])
    test_set = read_dataset(test, models, "test")
    tested = {catalogue.current(name) for name in test_set.classes if name in catalogue}
    if tested.isdisjoint(classes):
        raise CcbmError(f"{test} has none of the classes in {data} ({listing(classes)}). Classes match by name.")
    if untested := [name for name in new_classes if name not in tested]:
        log.warning("The test data has no images of %s.", listing(untested))
    return classes, TaskExamples(dataset.examples, test_set.examples)
