"""Which columns of a list or a Parquet file hold the labels and the splits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ccbm.core.names import name_key
from ccbm.data.layout import name_words, split_in, split_key, split_named
from ccbm.data.options import NONE, ReadOptions, flag
from ccbm.data.tables import find_column, read_truth
from ccbm.errors import CcbmError, listing, suggestion

COLUMN_OPTIONS = ("image_column", "label_column", "split_column")
_SPLIT_COLUMNS = ("split", "subset")
_LIKELY_SPLIT_WORDS = frozenset(("split", "subset", "set", "dataset", "partition", "usage", "phase", "stage", "fold"))
# The different cells of a column, or only the first of them if there are many.
ColumnValues = Callable[[int], Collection[str]]


class MissingColumnError(CcbmError):
    """A file lacks a column that it needs. Among the files in a folder, another may be the one that was meant."""


def find_named_column(header: Sequence[str], options: ReadOptions, option: str, source: Path) -> int | None:
    """Return the position of the column that an option names, if it names one."""
    if (name := str(options.get(option) or "")) == "":
        return None
    position = header.index(name) if name in header else find_column(header, [name_key(name)])
    if position is None:
        raise MissingColumnError(
            f"{source} has no column {name!r}, which {flag(option)} names.{suggestion(name, header)} "
            f"Its columns: {listing(header, limit=20)}."
        )
    return position


def choice_error(source: Path, role: str, candidates: Sequence[str]) -> CcbmError:
    return CcbmError(
        f"In {source}, the {role}s could be in any of the columns {listing(map(repr, candidates), limit=20)}. "
        f"Name one with --{role}-column NAME."
    )


def is_boolean(values: Collection[str]) -> bool:
    return any(values) and all(not value or read_truth(value) is not None for value in values)


def may_name_splits(heading: str) -> bool:
    return bool(split_named(heading) or _LIKELY_SPLIT_WORDS.intersection(name_words(heading)))


@dataclass(frozen=True)
class SplitColumn:
    """A column of splits' names or, if there is a split `when_true`, of true and false. `is_free` allows any names."""

    position: int
    when_true: str = ""
    is_free: bool = False

    def read(self, cell: str, place: str) -> str:
        """Return the split that a cell stands for."""
        if self.when_true and (truth := read_truth(cell)) is not None:
            return self.when_true if truth else "test" if self.when_true == "train" else "train"
        if self.is_free and not self.when_true:
            return split_key(cell)
        if self.when_true or not (split := split_in(cell)):
            expected = "true, false" if self.when_true else "train, test, validation"
            raise CcbmError(
                f"{place}: the split {cell!r:.60} is none of {expected}. Mend it, "
                "or name the split to measure on with --test-split NAME, or pass --split-column none."
            )
        return split


def choose_split_column(
    header: Sequence[str], candidates: Sequence[int], values: ColumnValues, options: ReadOptions, source: Path
) -> SplitColumn | None:
    """Find the column that divides the rows into splits, by its heading or its cells. Raise if that is unclear."""
    if options.get("split_column") == NONE:
        return None
    position = find_named_column(header, options, "split_column", source)
    if position is None and (position := find_column(header, _SPLIT_COLUMNS)) not in candidates:
        found = [column for column in candidates if _holds_splits(header[column], values(column))]
        if len(found) > 1:
            raise choice_error(source, "split", [header[column] for column in found])
        if found and name_key(header[found[0]]) == "valid" and is_boolean(values(found[0])):
            raise CcbmError(
                f"In {source}, the column {header[found[0]]!r} could mark sound rows, or the validation split. "
                f"Pass --split-column {header[found[0]]} or --split-column none."
            )
        position = next(iter(found), None)
    if position is None:
        return None
    when_true = split_in(header[position]) if is_boolean(values(position)) else ""
    if not when_true and len(set(map(name_key, values(position)))) < 2:
        return None
    return SplitColumn(position, when_true, bool(options.get("test_split")))


def _holds_splits(heading: str, values: Collection[str]) -> bool:
    if is_boolean(values):
        return bool(split_named(heading)) or "split" in name_words(heading)
    if may_name_splits(heading):  # One known name is enough, since the others will be refused.
        return len(values) > 1 and (any(map(split_in, values)) or "split" in name_words(heading))
    splits = set(map(split_named, values))
    return "train" in splits and len(splits - {""}) > 1
