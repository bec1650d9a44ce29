"""Images in Parquet files, in Hugging Face's layout: a column of image bytes, and one of labels."""

import json
import logging
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ccbm.core.files import digest_bytes, file_version
from ccbm.core.names import tidy
from ccbm.data.examples import SPLIT_NAMES, Dataset, Example, Split, check_class_names, match_split_name
from ccbm.data.images import open_image
from ccbm.data.tables import LABEL_COLUMNS, find_column
from ccbm.errors import CcbmError, ImageError, listing

log = logging.getLogger(__name__)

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


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file)
    except (OSError, pyarrow.ArrowException) as error:
        raise CcbmError(f"{path} cannot be read as Parquet: {error}") from error


@lru_cache(maxsize=64)
def _read_index(path: Path, version: tuple[int, ...]) -> _FileIndex:
    with _open_parquet(path) as file:
        schema = file.schema_arrow
        features = _read_features(schema)
        image_columns = [
            field.name for field in schema if re.match(r"(struct<.*bytes: )?(large_)?binary", str(field.type))
        ]
        if not image_columns:
            raise CcbmError(f"{path} has no column of image bytes. Its columns: {listing(schema.names, limit=10)}.")
        group_starts = [0]
        for group in range(file.num_row_groups - 1):
            group_starts.append(group_starts[-1] + file.metadata.row_group(group).num_rows)
        class_label_columns = [name for name in schema.names if isinstance(features.get(name, {}).get("names"), list)]
        position = find_column(schema.names, LABEL_COLUMNS)
        if position is None and len(class_label_columns) != 1:
            return _FileIndex(image_columns[0], group_starts, [], [None] * file.metadata.num_rows)
        column = class_label_columns[0] if position is None else schema.names[position]
        values = file.read([column])[column].to_pylist()
    if column in class_label_columns:
        classes = [tidy(str(name)) for name in features[column]["names"]]
        if invalid := [v for v in values if v is not None and not (isinstance(v, int) and -1 <= v < len(classes))]:
            raise CcbmError(f"{path}: {column} holds {invalid[0]!r}, but there are {len(classes)} class names.")
        return _FileIndex(
            image_columns[0],
            group_starts,
            classes,
            [None if value in (None, -1) else classes[value] for value in values],
        )
    labels = [tidy(value) or None if isinstance(value, str) else None for value in values]
    return _FileIndex(image_columns[0], group_starts, sorted(set(filter(None, labels))), labels)


def _read_features(schema: Any) -> dict[str, dict[str, Any]]:
    """What Hugging Face's metadata says of each column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


@lru_cache(maxsize=3)
def _read_row_group(path: Path, version: tuple[int, ...], group: int) -> list[bytes]:
    """Read the images of one row group.

    A row that only names a file elsewhere comes out empty: a dataset must not make us open other files.
    """
    column = _read_index(path, version).image_column
    with _open_parquet(path) as file:
        cells = file.read_row_group(group, [column])[column].to_pylist()
    return [(cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells]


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
