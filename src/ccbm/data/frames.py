"""Find the images or embeddings, the labels and the splits in a DataFrame or a Hugging Face dataset."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from ccbm.data.columns import choice_error, choose_split_column, find_named_column, may_name_splits
from ccbm.data.examples import Example
from ccbm.data.layout import Layout, split_key
from ccbm.data.options import ReadOptions
from ccbm.data.tables import LABEL_COLUMNS, PATH_COLUMNS, find_column
from ccbm.errors import ArgumentError, describe, listing

log = logging.getLogger(__name__)

_INPUT_COLUMNS = ("embedding", "embeddings", "image", "img", *PATH_COLUMNS)
_LABEL_COLUMNS = (*LABEL_COLUMNS, "target", "y")
_SURELY_AN_EMBEDDING = 32  # So many columns of floats count before a column of paths. Fewer may describe the images.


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
    return hasattr(table, "iloc") and find_column(frame_header(table), _INPUT_COLUMNS) is None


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
    frame, source = as_frame(table), Path(name)
    label = _find_label_column(frame, options, source)
    labels = None if label is None else [label_text(value, name) for value in frame.iloc[:, label].tolist()]
    inputs = find_inputs(frame.iloc[:, [c for c in range(frame.shape[1]) if c != label]], name, options)
    header = frame_header(frame)
    candidates = [column for column, heading in enumerate(header) if column != label and may_name_splits(heading)]
    column = choose_split_column(header, candidates, lambda c: set(_read_cells(frame, c)), options, source)
    if column is None and not options.get("test_split"):
        return FrameContent(inputs, labels)
    cells = _read_cells(frame, column.position) if column else [""] * len(frame)
    names = {cell: column.read(cell, name) if column else "" for cell in dict.fromkeys(cells)}
    splits: dict[str, list[Example]] = {}
    for row, cell in enumerate(cells):
        splits.setdefault(names[cell], []).append(Example((labels[row] if labels else "") or "", "", source, row))
    return FrameContent(inputs, labels, *_choose_rows(Layout(source, splits, ""), options.get("test_split")))


def find_inputs(frame: Any, name: str, options: ReadOptions) -> Any:
    """Return a DataFrame's column of images or embeddings as a list, or else its columns of floats as an array."""
    header, numbers = frame_header(frame), frame.select_dtypes("floating")
    column = find_named_column(header, options, "image_column", Path(name))
    if column is None and numbers.shape[1] < _SURELY_AN_EMBEDDING:
        column = find_column(header, _INPUT_COLUMNS)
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


def _find_label_column(frame: Any, options: ReadOptions, source: Path) -> int | None:
    """Find the labels by the column's name, or else as the only column of categories."""
    header = frame_header(frame)
    for column in (find_named_column(header, options, "label_column", source), find_column(header, _LABEL_COLUMNS)):
        if column is not None:
            return column
    categories = [c for c, kind in enumerate(frame.dtypes) if kind == "category" and not may_name_splits(header[c])]
    if len(categories) > 1:
        raise choice_error(source, "label", [header[column] for column in categories])
    return next(iter(categories), None)


def _choose_rows(layout: Layout, test_split: str | None) -> tuple[list[int], list[int]]:
    """Return the rows to train on and to measure on, and say which splits are left out."""
    training = layout.choose("train", test_split)
    test = [split for split in layout.find_test_split(test_split) if split not in training]
    if others := [split for split in layout.splits if split not in (*training, *test)]:
        log.warning("Passing over the rest of %s: %s.", layout.source, layout.describe_splits(others))
    rows = ([e.row or 0 for split in splits for e in layout.splits[split]] for splits in (training, test))
    return next(rows), next(rows)
