"""People's changes to which class may use which concept. They apply to every later fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ccbm.core.names import phrase_key


class Edit(BaseModel, frozen=True):
    """A person's ban or addition. A ban without a class holds for all classes, those still to come included."""

    action: Literal["ban", "add"]
    concept: str
    class_name: str | None = None

    def __str__(self) -> str:
        if self.action == "add":
            return f"added {self.concept!r} to {self.class_name}"
        return f"banned {self.concept!r}" + (f" from {self.class_name}" if self.class_name else "")


@dataclass(frozen=True)
class Ownership:
    """The concepts that each class may choose among, and those of them that it must use."""

    owned: dict[str, list[str]]
    required: dict[str, list[str]] = field(default_factory=dict)


def all_concepts(owned: dict[str, list[str]]) -> list[str]:
    """List every class's concepts, each once."""
    return list(dict.fromkeys(text for texts in owned.values() for text in texts))


def apply_edits(owned: dict[str, list[str]], edits: Sequence[Edit]) -> Ownership:
    """Apply the edits in order, so that a later one undoes an earlier. Those for other classes are passed over."""
    owned = dict(owned)
    required: dict[str, list[str]] = {name: [] for name in owned}
    for edit in edits:
        key = phrase_key(edit.concept)
        added = [edit.concept] if edit.action == "add" else []
        for name in owned.keys() if edit.class_name is None else owned.keys() & {edit.class_name}:
            for lists in (owned, required):
                lists[name] = added + [text for text in lists[name] if phrase_key(text) != key]
    return Ownership(owned, required)


def ban_mask(classes: Sequence[str], concepts: Sequence[str], edits: Sequence[Edit]) -> NDArray[np.bool_]:
    """Mark the banned pairs, C x K, for a head in which any class may weight any concept."""
    bans = np.zeros((len(classes), len(concepts)), bool)
    keys = [phrase_key(text) for text in concepts] if edits else []
    for edit in edits:
        rows = [edit.class_name in (None, name) for name in classes]
        bans[np.ix_(rows, [key == phrase_key(edit.concept) for key in keys])] = edit.action == "ban"
    return bans
