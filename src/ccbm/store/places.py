"""Where a task had its purged photos. Only whoever has a photo can find it here, and `cc forget` must."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from ccbm.store.tensors import read_tensors, write_tensors


class Role(IntEnum):
    """What a task's model made of a photo. The numbers are stored."""

    LEARNED = 0
    UNLEARNED = 1  # A training photo that is not in the statistics, as when it is held out.
    TEST = 2


@dataclass(frozen=True)
class Place:
    """A photo in a task, by the `fingerprints` of its digests, its key's first.

    Its `label` counts along the task's `image_classes`. It `is_answered` if some answer was about it.
    """

    fingerprints: tuple[int, ...]
    label: int
    role: Role
    is_answered: bool

    @property
    def photo(self) -> int:
        return self.fingerprints[0]


def read_places(path: Path) -> list[Place]:
    if not path.exists():
        return []
    tensors = read_tensors(path)
    values = tensors["fingerprints"].tolist()
    return [
        Place(tuple(values[start:stop]), label, Role(role), bool(is_answered))
        for start, stop, label, role, is_answered in tensors["places"].tolist()
    ]


def write_places(path: Path, places: Iterable[Place]) -> None:
    """Store places in the order of their fingerprints, which says nothing of the photos."""
    values: list[int] = []
    rows = []
    for place in sorted(places, key=lambda place: (place.fingerprints, place.role, place.label)):
        rows.append([len(values), len(values) + len(place.fingerprints), place.label, place.role, place.is_answered])
        values += place.fingerprints
    write_tensors(path, {"fingerprints": np.array(values, np.int64), "places": np.array(rows, np.int32)})
