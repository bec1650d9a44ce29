"""Read the data that a command was given, and match its classes with the project's."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from ccbm.cbm.catalogue import Catalogue
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.options import ReadOptions, Spellings
from ccbm.data.reading import read_training_and_test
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
    catalogue, data, spellings = store.catalogue(), new_data.data, new_data.options.get("spellings")
    models = [name for name in (store.settings.encoder, store.settings.backbone) if name]
    dataset, test_set = read_training_and_test(data, new_data.test, models, new_data.options, catalogue.spellings())
    if is_embeddings_file(data):
        read_embeddings(data.resolve()).require_uncentred()
    known = _find_known(dataset.classes, catalogue, data, spellings)
    new_classes = [name for name in dataset.classes if name not in known]
    catalogue.add(len(store.tasks()) + 1, new_classes)
    if retired := [name for name in dataset.classes if catalogue.is_retired(name)]:
        log.warning("Passing over retired classes: %s. To bring one back, run: cc classes restore", listing(retired))
    classes = list(dict.fromkeys(catalogue.current(name) for name in dataset.classes if name not in retired))
    if not classes:
        raise CcbmError(f"{data} holds only retired classes.")
    if not test_set:
        return classes, TaskExamples(dataset.examples, [])
    test = new_data.test or data
    matched = _find_known(test_set.classes, catalogue, test, spellings)
    tested = set(map(catalogue.current, matched))
    if tested.isdisjoint(classes):
        raise CcbmError(
            f"The test images of {test} ({listing(test_set.classes)}) have none of the classes in {data} "
            f"({listing(classes)}). Classes match by name."
        )
    if untested := [name for name in new_classes if name not in tested]:
        log.warning("The test data has no images of %s.", listing(untested))
    return classes, TaskExamples(dataset.examples, [e for e in test_set.examples if e.label in matched])


def _find_known(labels: list[str], catalogue: Catalogue, source: object, spellings: Spellings | None) -> set[str]:
    """Return the labels that stand for known classes. Say which are spelled otherwise, unless the user has chosen."""
    exact = set(catalogue.spellings()).intersection(labels)
    alike = [label for label in labels if label not in exact and label in catalogue and spellings != "apart"]
    if alike and not spellings:
        log.warning(
            "In %s, these labels count for a class that is spelled otherwise: %s. "
            "If they are other classes, give the data again with --spellings apart.",
            *(source, listing((f"{label!r} for {catalogue.current(label)!r}" for label in alike), limit=10)),
        )
    return exact.union(alike)
