"""Images in Parquet files, in Hugging Face's layout: a column of image bytes, and one of labels."""

import logging
import re
import threading
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from ccbm.core import limits
from ccbm.core.files import digest_bytes, file_version
from ccbm.core.names import tidy
from ccbm.core.nesting import parse_nested
from ccbm.data.examples import (
    SPLIT_NAMES,
    Dataset,
    Example,
    Split,
    check_class_limits,
    check_class_names,
    match_split_name,
)
from ccbm.data.images import open_image
from ccbm.data.parquet_columns import ParquetColumns, open_parquet
from ccbm.data.tables import LABEL_COLUMNS, find_column
from ccbm.errors import CcbmError, ImageError, abbreviate, listing

log = logging.getLogger(__name__)

_BINARY = re.compile("(large_)?binary")
_LABEL_TYPE = re.compile("(dictionary<values=)?((large_)?string|u?int|float|double|bool)")
_READ_LOCK = threading.Lock()  # So that threads which want one row group read it once.


def is_parquet_file(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" and not path.is_dir()


def parquet_files(path: Path, split: Split) -> list[Path]:
    """Return the file itself, or a folder's shards. Where their names tell splits apart, only those of `split`."""
    if not path.is_dir():
        return [path] if is_parquet_file(path) else []
    by_split = parquet_splits(path)
    if len(by_split) <= 1:
        return next(iter(by_split.values()), [])
    return by_split[match_split_name(by_split, split, path)]


def parquet_splits(path: Path) -> dict[str, list[Path]]:
    """A folder's shards, by the split that their names give, or under no name."""
    by_split: dict[str, list[Path]] = {}
    for file in sorted(path.rglob("*.parquet")):
        parts = file.relative_to(path).parts
        if file.is_file() and not any(part.startswith(".") for part in parts):
            words = re.findall(r"[a-z]+", " ".join(parts).lower())
            split_words = [word for word in words if any(word in names for names in SPLIT_NAMES.values())]
            by_split.setdefault(split_words[-1] if split_words else "", []).append(file)
    return by_split


@dataclass(frozen=True)
class _FileIndex:
    """All of a Parquet file but its images.

    `group_starts` are the first rows of the row groups. A row without a label has None.
    """

    image_column: str
    group_starts: list[int]
    classes: list[str]
    labels: list[str | None]


def check_row_count(files: list[Path]) -> None:
    """Raise if the shards have too many rows between them. This reads only their metadata."""
    rows = 0
    for path in files:
        with open_parquet(path) as file:
            rows += sum(file.group_rows)
        if rows > limits.ROWS.most:
            raise limits.ROWS.error(files[0].parent)


@lru_cache(maxsize=64)
def _read_index(path: Path, version: tuple[int, ...]) -> _FileIndex:
    with open_parquet(path) as file:
        schema, (*group_starts, row_count) = file.schema, accumulate(file.group_rows, initial=0)
        features = _read_features(schema, path)
        image_column = next(filter(None, map(_image_column, schema)), None)
        if image_column is None:
            raise CcbmError(f"{path} has no column of image bytes. Its columns: {listing(schema.names, limit=10)}.")
        class_label_columns = [name for name in schema.names if isinstance(features.get(name, {}).get("names"), list)]
        position = find_column(schema.names, LABEL_COLUMNS)
        if position is None and len(class_label_columns) == 1:
            position = schema.names.index(class_label_columns[0])
        if position is None or not _LABEL_TYPE.match(str(schema.field(position).type)):
            return _FileIndex(image_column, group_starts, [], [None] * row_count)
        column = schema.names[position]
        values, distinct = _read_labels(file, column, path)
    if column in class_label_columns:
        names = list(map(str, features[column]["names"]))
        check_class_limits(names, path)
        classes = list(map(tidy, names))
        if invalid := [v for v in distinct if v is not None and not (isinstance(v, int) and -1 <= v < len(classes))]:
            raise CcbmError(
                f"{path}: {column} holds {abbreviate(invalid[0])}, but there are {len(classes)} class names."
            )
        labels = {value: None if value in (None, -1) else classes[value] for value in distinct}
    else:
        labels = {value: tidy(value) or None if isinstance(value, str) else None for value in distinct}
        classes = sorted(set(filter(None, labels.values())))
    return _FileIndex(image_column, group_starts, classes, [labels[value] for value in values])


def _image_column(field: Any) -> str | None:
    """Name the bytes that a column holds, itself or as the field `bytes` of a struct."""
    if str(field.type).startswith("struct<"):
        has_bytes = any(part.name == "bytes" and _BINARY.match(str(part.type)) for part in field.type)
        return f"{field.name}.bytes" if has_bytes else None
    return field.name if _BINARY.match(str(field.type)) else None


def _read_labels(file: ParquetColumns, column: str, path: Path) -> tuple[list[Any], list[Any]]:
    """Return each row's label, and the different ones."""
    values: list[Any] = []
    distinct: dict[Any, Any] = {}
    names = 0
    for group in range(len(file.group_rows)):
        for batch in file.batches(column, group):
            for cell in batch:  # One by one, since every row may stand for the same huge text.
                value = cell.as_py()
                if isinstance(value, str) and value not in distinct:
                    limits.CLASS_NAME.check_length(value, path)
                    if (names := names + 1) > limits.CLASSES.most:
                        raise limits.CLASSES.error(path)
                values.append(distinct.setdefault(value, value))
    return values, list(distinct)


def _read_features(schema: Any, path: Path) -> dict[str, dict[str, Any]]:
    """What Hugging Face's metadata says of each column."""
    try:
        features = parse_nested(schema.metadata[b"huggingface"], f"The metadata of {path}")["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


@lru_cache(maxsize=3)
def _read_row_group(path: Path, version: tuple[int, ...], group: int) -> list[bytes]:
    """Read the images of one row group.

    A row that only names a file elsewhere comes out empty: a dataset must not make us open other files.
    """
    column = _read_index(path, version).image_column
    with open_parquet(path) as file:
        return [cell or b"" for cell in file.read(column, group)]


def row_bytes(path: Path, row: int) -> bytes:
    """Read one row's image, or nothing past the end. Its row group stays in memory, so ask for rows in order."""
    version = file_version(path)
    with _READ_LOCK:
        index = _read_index(path, version)
        if row >= len(index.labels):
            return b""
        group = bisect_right(index.group_starts, row) - 1
        return _read_row_group(path, version, group)[row - index.group_starts[group]]


def row_labels(path: Path) -> list[str | None]:
    return _read_index(path, file_version(path)).labels


@lru_cache(maxsize=1024)
def _hash_rows(path: Path, version: tuple[int, ...]) -> list[tuple[str, str | None]]:
    """Each row's digest, and its problem if it has one."""
    keys: list[tuple[str, str | None]] = []
    for row in range(len(row_labels(path))):
        data, problem = row_bytes(path, row), None
        try:
            open_image(data)
        except ImageError as error:
            problem = str(error) if data else "the row holds no image bytes"
        keys.append((digest_bytes(data), problem))
    return keys


def row_key(path: Path, row: int) -> str | None:
    keys = _hash_rows(path, file_version(path))
    return keys[row][0] if row < len(keys) else None


def row_examples(path: Path) -> list[Example]:
    """Return an example for every row. A row without a label gets an empty one."""
    rows = enumerate(zip(row_labels(path), _hash_rows(path, file_version(path)), strict=True))
    return [Example(label or "", key, path, row, problem) for row, (label, (key, problem)) in rows]


def read_parquet(files: list[Path]) -> Dataset:
    """Read Parquet files as one dataset. Rows without a label are passed over."""
    check_row_count(files)
    classes: dict[str, None] = {}
    examples: list[Example] = []
    for path in files:
        index = _read_index(path, file_version(path))
        if not any(index.labels):
            raise CcbmError(
                f"{path} has no labels. It needs a column named label that holds class names, "
                "or numbers with Hugging Face's ClassLabel metadata."
            )
        check_class_names(index.classes, path)
        if unlabelled := index.labels.count(None):
            log.warning("Passing over %d rows without a label in %s.", unlabelled, path)
        classes |= dict.fromkeys(index.classes)
        examples += [example for example in row_examples(path) if example.label]
    check_class_names(list(classes), files[0])
    labels = {example.label for example in examples}
    return Dataset([name for name in classes if name in labels], examples)
