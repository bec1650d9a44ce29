"""Know the photos of a task that was purged in format 1, which kept one digest for each class's photos together."""

import logging
from collections import defaultdict
from contextlib import suppress

from ccbm.core.files import digest
from ccbm.core.names import name_key
from ccbm.data.examples import Example
from ccbm.errors import listing
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store

log = logging.getLogger(__name__)

_MOST_PHOTOS_SEARCHED = 5000  # In one class. The search takes time in the square of their number.


def find_early_purged(store: Store, incoming: TaskExamples) -> set[str]:
    """Return the digests of the incoming photos that such a purge removed.

    A class is recognised if its purged training photos all come again in one folder, alone or beside newer files. Its
    test photos are then taken to be the purged ones too.
    """
    records = [record for owner, task in store.every_task() if (record := owner.record(task)).purged]
    wanted = {photos: name for r in records if r.purged for name, photos in r.purged.photos.items()}
    if not wanted:
        return set()
    catalogue, by_label = store.catalogue(), defaultdict(list)
    for example in incoming.training:
        by_label[example.label].append(example)

    def class_of(name: str) -> str:
        return catalogue.current(name) if name in catalogue else name

    purged: set[str] = set()
    unsure, classes = [], set(map(class_of, wanted.values()))
    for label, examples in by_label.items():
        if keys := _match_oldest(examples, set(wanted), class_of(label) in classes):
            purged |= keys | {
                example.key for example in incoming.test if name_key(example.label) == name_key(label)
            } - {""}
        elif class_of(label) in classes:
            unsure.append(label)
    if unsure:
        log.warning(
            "An earlier ccbm purged photos of %s, and kept nothing by which to know single ones. These are taken as "
            "new. If some were purged, roll the new task back and purge it.",
            listing(unsure),
        )
    return purged


def _match_oldest(examples: list[Example], wanted: set[str], search: bool) -> set[str]:
    """Return the digests of the oldest files, as many as make up one of the `wanted` sets. Without `search`, all."""
    keys = list(dict.fromkeys(example.key for example in sorted(examples, key=_age) if example.key))
    counts = range(len(keys), 0, -1) if search and len(keys) <= _MOST_PHOTOS_SEARCHED else [len(keys)]
    return next((set(keys[:count]) for count in counts if digest(sorted(keys[:count])) in wanted), set())


def _age(example: Example) -> tuple[int, int]:
    with suppress(OSError):
        return example.path.stat().st_mtime_ns, example.row or 0
    return 0, 0
