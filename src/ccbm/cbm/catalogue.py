"""Which classes there are after some task, and what has become of each."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ccbm.cbm.edits import Edit
from ccbm.core.arrays import Integers
from ccbm.core.names import name_key
from ccbm.errors import CcbmError, listing, suggestion


class CatalogueChange(BaseModel, frozen=True):
    """`classes` are named as they were just before. A merge keeps the id of the first, under `name`."""

    action: Literal["rename", "merge", "retire", "restore"]
    classes: list[str]
    name: str | None = None

    def __str__(self) -> str:
        target = {"rename": f" to {self.name}", "merge": f" into {self.name}"}.get(self.action, "")
        return f"{self.action}d {listing(self.classes, limit=len(self.classes))}{target}"


class Catalogue:
    """An id is never given out again, nor is a name: any name that a class has had still stands for it.

    By id, `names` are the latest and `first_names` the earliest, and `tasks` are those that the classes came with.
    A model has only the `active` ids, in their order. Their positions there are its labels.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.first_names: list[str] = []
        self.tasks: list[int] = []
        self.active: list[int] = []
        self.changes: dict[int, CatalogueChange] = {}
        self.retired_in: dict[int, int] = {}
        self._ids: dict[str, int] = {}
        self._spelled: dict[str, str] = {}

    def add(self, task: int, classes: Sequence[str]) -> None:
        for name in classes:
            self.active.append(len(self.names))
            self._call(len(self.names), name)
            self.names.append(name)
            self.first_names.append(name)
            self.tasks.append(task)

    def apply(self, task: int, change: CatalogueChange) -> None:
        ids = [self.id_of(name) for name in change.classes]
        self.changes[task] = change
        if change.action == "retire":
            self.retired_in |= dict.fromkeys(ids, task)
            self.active = [own for own in self.active if own not in ids]
        elif change.action == "restore":
            self.retired_in = {own: when for own, when in self.retired_in.items() if own not in ids}
            self.active = sorted([*self.active, *ids])
        else:
            assert change.name is not None
            self.active = [own for own in self.active if own not in ids[1:]]
            self._ids = {key: ids[0] if own in ids else own for key, own in self._ids.items()}
            self._call(ids[0], change.name)
            self.names[ids[0]] = change.name

    def _call(self, class_id: int, name: str) -> None:
        self._ids[name_key(name)], self._spelled[name_key(name)] = class_id, name

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._ids

    def id_of(self, name: str) -> int:
        if name not in self:
            raise CcbmError(f"There is no class {name!r}.{suggestion(name, self.classes)} See: cc classes list")
        return self._ids[name_key(name)]

    def current(self, name: str) -> str:
        return self.names[self.id_of(name)]

    def is_retired(self, name: str) -> bool:
        return name in self and self.id_of(name) in self.retired_in

    def in_use(self, name: str) -> str:
        """`current`, for a class that must not be retired."""
        if self.is_retired(name):
            raise CcbmError(f"{self.current(name)} is retired. To bring it back, run: cc classes restore {name!r}")
        return self.current(name)

    @property
    def classes(self) -> list[str]:
        """By label."""
        return [self.names[own] for own in self.active]

    def labels(self, names: Sequence[str]) -> Integers:
        """-1 for a retired class."""
        positions = {own: label for label, own in enumerate(self.active)}
        return np.array([positions.get(self.id_of(name), -1) for name in names], np.int64)

    def former_names(self) -> dict[str, str]:
        """Each earlier name of an active class, and its name now."""
        pairs = ((self._spelled[key], own) for key, own in self._ids.items() if own not in self.retired_in)
        return {name: self.names[own] for name, own in pairs if name != self.names[own]}

    def translated(self, edits: Sequence[Edit]) -> list[Edit]:
        """Edits are stored under a class's first name. These have its name now."""
        return [
            edit.model_copy(update={"class_name": self.current(edit.class_name)})
            if edit.class_name and edit.class_name in self
            else edit
            for edit in edits
        ]
