"""What some data is understood to hold: its labelled images by split. Every form of data is read into this."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ccbm.core.names import name_key
from ccbm.data.examples import SPLIT_NAMES, Example, Split
from ccbm.data.folders import rehash_files
from ccbm.data.layout_names import split_named
from ccbm.errors import CcbmError, listing


class Entry(NamedTuple):
    """An image file with its label and split, either of which may be empty."""

    path: Path
    label: str = ""
    split: str = ""


def split_key(name: str) -> str:
    """Return the one name of a split that has several: `Valid` and `val` are both `validation`."""
    return split_named(name) or name_key(name)


def group_by_split(entries: Iterable[Entry]) -> dict[str, list[Example]]:
    splits: dict[str, list[Example]] = {}
    for path, label, split in entries:
        splits.setdefault(split, []).append(Example(label, "", path))
    return splits


@dataclass(frozen=True)
class Layout:
    """The examples of `source` by split, where "" is no split. Their keys are missing until `load` has read them.

    `origin` says where the labels and splits were found, and `notes` what was passed over. `options` are those that
    bear on such data. `classes` gives the classes' order, if the data has one. A file that names numbered classes
    may lie in one of the `folders`.
    """

    source: Path
    splits: Mapping[str, list[Example]]
    origin: str
    notes: Sequence[str] = ()
    options: Sequence[str] = ()
    classes: Sequence[str] = ()
    folders: Sequence[Path] = ()
    load: Callable[[list[Example]], list[Example]] = field(default=rehash_files)

    def choose(self, role: Split, test_split: str | None = None) -> list[str]:
        """Name the splits to train on, or to measure on. Data that has only one gives it for either."""
        names = [name for name in self.splits if name or self.is_labelled(name)]
        if len(names) <= 1:
            return names or [""]
        if role == "test":
            chosen = self.find_test_split(test_split)
        elif "train" in names:
            chosen = ["train"]
        else:
            chosen = [name for name in names if (name != split_key(test_split) if test_split else not name)]
        if not chosen:
            raise CcbmError(
                f"{self.source} has the splits {self.describe_splits(names)}, but no {role} split with labels. "
                "Name the part that you mean, or the split to measure on with --test-split NAME."
            )
        return chosen

    def find_test_split(self, wanted: str | None = None) -> list[str]:
        """Name the split to measure on, if there is one: that `wanted`, or else the first with labels."""
        if wanted and split_key(wanted) not in self.splits:
            others = self.describe_splits(self.splits) if any(self.splits) else "none"
            raise CcbmError(f"{self.source} has no split {wanted!r}. Its splits: {others}.")
        candidates = [split_key(wanted)] if wanted else filter(self.is_labelled, SPLIT_NAMES["test"])
        return list(candidates)[:1]

    def is_labelled(self, split: str) -> bool:
        return any(example.label for example in self.splits.get(split, ()))

    def describe_splits(self, names: Iterable[str]) -> str:
        return listing(map(self._describe_split, names), limit=10)

    def _describe_split(self, name: str) -> str:
        size = f"{len(self.splits[name])}{'' if self.is_labelled(name) else ', no labels'}"
        return f"{name or 'images in no split'} ({size})" if self.splits[name] else name


def describe_examples(examples: Sequence[Example], splits: Sequence[str]) -> str:
    """Count a split's images and classes, for the notice that says how data was read."""
    counts = Counter(example.label for example in examples)
    classes = listing((f"{name}: {count}" for name, count in counts.items()), limit=6)
    where = f" in {listing(splits)}" if all(splits) else ""
    return f"{len(examples)} images{where}, of {len(counts)} {'class' if len(counts) == 1 else 'classes'} ({classes})"
