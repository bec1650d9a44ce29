"""Labelled examples, and how they are cut into tasks and splits."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from ccbm.core import limits
from ccbm.core.names import name_key
from ccbm.errors import CcbmError, abbreviate, listing

VALIDATION_SHARE = 0.2
MAX_VALIDATION_PER_CLASS = 50
Split = Literal["train", "test"]
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "validation", "valid", "val"),
}


@dataclass(frozen=True, slots=True)
class Example:
    """An image file, or one row of a Parquet or embeddings file. `key` is the digest of its content.

    A file's `stamp` says that it had that key at a certain size and time, so that it need not be read again.
    """

    label: str
    key: str
    path: Path
    row: int | None = None
    problem: str | None = None
    stamp: str = field(default="", compare=False)

    @property
    def location(self) -> str:
        return str(self.path) if self.row is None else f"{self.path}#{self.row}"


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    examples: list[Example]


def match_split_name(split_names: Collection[str], split: Split, source: Path) -> str:
    """Return the one among the `split_names` of `source` that stands for `split`."""
    for name in SPLIT_NAMES[split]:
        if name in split_names:
            return name
    raise CcbmError(
        f"{source} has the splits {listing(sorted(filter(None, split_names)))}, but no {split} split. "
        "Name the part that you mean."
    )


def usable(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.problem is None]


def check_class_limits(names: Collection[str], source: Path) -> None:
    """Refuse too many names, or too long a one. Call this before tidying them, which takes far longer."""
    limits.CLASSES.check(len(names), source)
    limits.CLASS_NAME.check_length(max(names, key=len, default=""), source)


def check_class_names(classes: Sequence[str], source: Path) -> None:
    """Refuse an empty name, and two names with one `name_key`, which could not be told apart."""
    check_class_limits(classes, source)
    names_by_key: dict[str, str] = {}
    for name in classes:
        key = name_key(name)
        if not key:
            raise CcbmError(f"{source} has a class named {name!r}. Give it a name in words.")
        if key in names_by_key:
            raise CcbmError(f"{source} has both {names_by_key[key]!r} and {name!r}. Merge them or rename one.")
        names_by_key[key] = name


def split_validation(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Return (fitting, validation): a fifth of each class is held out, 50 at most, none of fewer than 3.

    The choice depends on content alone, so renaming files changes nothing and copies stay on one side.
    """
    keys_by_class: dict[str, set[str]] = defaultdict(set)
    for example in examples:
        keys_by_class[example.label].add(example.key)
    validation_keys = {
        label: set(sorted(class_keys)[: min(MAX_VALIDATION_PER_CLASS, round(VALIDATION_SHARE * len(class_keys)))])
        for label, class_keys in keys_by_class.items()
    }
    return (
        [example for example in examples if example.key not in validation_keys[example.label]],
        [example for example in examples if example.key in validation_keys[example.label]],
    )


def check_seed(seed: int) -> None:
    if seed < 0:
        raise CcbmError(f"A seed must be between 0 and {limits.ORDER_SEED.most}, not {abbreviate(seed)}.")
    limits.ORDER_SEED.check(seed, "The seed")


def cut_into_tasks(
    classes: Sequence[str], first: int | None, increment: int | None, seed: int | None
) -> list[list[str]]:
    """Cut classes into tasks: `first` classes, then `increment` at a time. Either stands in for a missing other.

    A seed shuffles with NumPy's legacy generator, as the continual-learning literature does.
    """
    for name, size in (("first", first), ("increment", increment)):
        if size is not None and size < 1:
            raise CcbmError(f"--{name} must be 1 or more, not {size}.")
    if first is not None and first > len(classes):
        raise CcbmError(f"--first is {first}, but the data has only {len(classes)} new classes.")
    if seed is not None:
        check_seed(seed)
        classes = [classes[index] for index in np.random.RandomState(seed).permutation(len(classes))]
    first = first or increment or len(classes)
    increment = increment or first
    later_starts = range(first, len(classes), increment)
    return [list(classes[:first]), *(list(classes[start : start + increment]) for start in later_starts)]
