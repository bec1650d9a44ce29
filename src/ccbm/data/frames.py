"""Find the images or embeddings, the labels and the splits in a DataFrame or a Hugging Face dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from ccbm.data.examples import Example
from ccbm.data.inventory import Inventory, split_key
from ccbm.data.options import ReadOptions
from ccbm.data.tables import (
    Table,
    choose_column,
    choose_split_column,
    likeliest_frame_inputs,
    likeliest_frame_labels,
    likely_split_columns,
)
from ccbm.errors import ArgumentError, describe, listing


@dataclass(frozen=True)
class FrameContent:
    """A table's images or embeddings and its labels. With splits, it has the positions of each one's rows."""

    inputs: Any
    labels: list[str | None] | None
    training: list[int] | None = None
    test: list[int] | None = None


def is_frame(value: object) -> bool:
    """Say whether a value is a table of pandas, Arrow or Hugging Face, or a dict of tables by split."""
    if isinstance(value, Mapping):
        return len(value) > 0 and all(map(is_frame, value.values()))
    return any(hasattr(type(value), name) for name in ("columns", "column_names"))


def is_plain_matrix(table: Any) -> bool:
    """Say whether a table is a DataFrame without a column of images or of whole embeddings."""
    return hasattr(table, "iloc") and not likeliest_frame_inputs(frame_header(table))


def as_frame(table: Any) -> Any:
    """Return a table as a pandas DataFrame. A Hugging Face dataset gets its class names, and keeps images as files."""
    import pandas

    if isinstance(table, Mapping):
        return pandas.concat([as_frame(part).assign(split=split_key(name)) for name, part in table.items()])
    if not hasattr(table, "to_pandas"):
        return table
    frame = table.to_pandas()
    for column, feature in (getattr(table, "features", None) or {}).items():
        if hasattr(feature, "int2str"):  # Its -1 marks a label that is withheld, as pandas's does.
            frame[column] = pandas.Categorical.from_codes(frame[column].fillna(-1).astype(int), feature.names)
    return frame


def label_text(label: Any, name: str = "data") -> str | None:
    """Return the class name that a label stands for, or None for a missing one. 1 and 1.0 are the class "1"."""
    label = label.item() if getattr(label, "ndim", None) == 0 else label
    if isinstance(label, str):
        return label if label.strip() else None
    if label is None or str(label) in ("nan", "<NA>"):
        return None
    if isinstance(label, Real) and float(label).is_integer():
        return str(label if isinstance(label, int) else int(float(label)))
    raise ArgumentError(f"A label in {name} is {describe(label)}. Each image has one: a name or a whole number.")


def read_frame(table: Any, name: str, options: ReadOptions) -> FrameContent:
    """Read a table with its labels and splits, which are found as those of a list are."""
    frame = as_frame(table)
    header = frame_header(frame)
    columns = Table(name, header, lambda column: set(_read_cells(frame, column)))
    categories = [column for column, kind in enumerate(frame.dtypes) if kind == "category"]
    label = choose_column(columns, "label", likeliest_frame_labels(header, categories), options)
    labels = None if label is None else [label_text(value, name) for value in frame.iloc[:, label].tolist()]
    others = [column for column in range(len(header)) if column != label]
    inputs = find_inputs(frame.iloc[:, others], name, options)
    split = choose_split_column(columns, likely_split_columns(header, [label]), options)
    if split is None and not options.get("test_split"):
        return FrameContent(inputs, labels)
    row_splits = split.read_all(_read_cells(frame, split.position), name) if split else [""] * len(frame)
    splits: dict[str, list[Example]] = {}
    for row, row_split in enumerate(row_splits):
        row_label = labels[row] if labels else None
        splits.setdefault(row_split, []).append(Example(row_label or "", "", Path(name), row))
    return FrameContent(inputs, labels, *_choose_rows(Inventory(name, splits, ""), options.get("test_split")))


def find_inputs(frame: Any, name: str, options: ReadOptions) -> Any:
    """Return a DataFrame's column of images or embeddings as a list, or else its columns of floats as an array."""
    header = frame_header(frame)
    numbers = frame.select_dtypes("floating")
    column = choose_column(Table(name, header), "image", likeliest_frame_inputs(header, numbers.shape[1]), options)
    if column is not None:
        return frame.iloc[:, column].tolist()
    if numbers.shape[1] > 1:
        return numbers.to_numpy()
    raise ArgumentError(
        f"{name} has no column 'image', 'path' or 'embedding', only {listing(header, limit=10)}. "
        "Rename one, or give that column alone or as the pair (frame[IMAGES], frame[LABELS])."
    )


def frame_header(frame: Any) -> list[str]:
    return list(map(str, frame.columns))


def _read_cells(frame: Any, column: int) -> list[str]:
    return list(map(str, frame.iloc[:, column].tolist()))


def _choose_rows(inventory: Inventory, test_split: str | None) -> tuple[list[int], list[int]]:
    """Return the rows to train on and to measure on, and say which splits are left out."""
    training = inventory.choose("train", test_split)
    test = [split for split in inventory.find_test_split(test_split) if split not in training]
    inventory.warn_of_unused_splits([*training, *test])
    training_rows = [example.row or 0 for split in training for example in inventory.splits[split]]
    test_rows = [example.row or 0 for split in test for example in inventory.splits[split]]
    return training_rows, test_rows
