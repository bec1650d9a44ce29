"""The images and labels in one Parquet file, in Hugging Face's layout: columns of image bytes, and of labels."""

import os
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from ccbm.core import limits
from ccbm.core.files import digest_bytes, file_version
from ccbm.core.limits import parse_nested
from ccbm.core.names import tidy
from ccbm.data.examples import Example, check_class_limits, check_class_names
from ccbm.data.images import check_header
from ccbm.data.layout import name_words
from ccbm.data.tables import LABEL_COLUMNS, find_column
from ccbm.errors import CcbmError, abbreviate, listing

_BATCH_BYTES = 256 * limits.MB
_BATCH_ROWS = 2**16
_COMPACT_TYPE = re.compile("u?int|dictionary")


class ParquetColumns:
    """An open Parquet file. `group_rows` counts the rows of each row group."""

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file, self.schema = path, file, file.schema_arrow
        self.group_rows: list[int] = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        # Numbers and categories, whose rows take a few bytes each in Arrow.
        self._compact_columns = {field.name for field in self.schema if _COMPACT_TYPE.match(str(field.type))}
        limits.ROWS.check(sum(map(abs, self.group_rows)), path)

    def read(self, column: str, group: int) -> list[Any]:
        """Read one row group's cells of a column. A struct's field is named as `column.field`."""
        if self._stored_bytes(column, group) * self.group_rows[group] > _BATCH_BYTES:
            for _ in self.batches(column, group):  # It may be too large, which must show before it fills the memory.
                pass
        return [cell for batch in self.batches(column, group) for cell in batch.to_pylist()]

    def batches(self, column: str, group: int) -> Iterator[Any]:
        """Yield one row group's cells of a column as Arrow arrays, each of a bounded size."""
        stored, rows = self._stored_bytes(column, group), self.group_rows[group]
        limits.ROW_GROUP.check(stored, self._path)
        limits.IMAGE_FILE.check(stored // max(rows, 1), f"A cell of {self._path}")
        batch_size = _BATCH_ROWS
        if column not in self._compact_columns:  # A cell is no larger than what is stored, but every row may repeat it.
            batch_size = min(max(_BATCH_BYTES // max(stored, 1), 1), _BATCH_ROWS)
        allowance = max(limits.PARQUET_BOMB.most, limits.BOMB_RATIO * self._path.stat().st_size)
        unpacked = rows_read = 0
        for batch in self._file.iter_batches(batch_size, [group], [column], use_threads=False) if rows else ():
            cells = batch.column(0)
            cells = cells.flatten()[0] if cells.type.num_fields else cells
            unpacked, rows_read = unpacked + cells.nbytes, rows_read + len(cells)
            limits.IMAGE_FILE.check(cells.nbytes // max(len(cells), 1), f"A cell of {self._path}")
            if unpacked > limits.ROW_GROUP.most:
                raise limits.ROW_GROUP.error(self._path)
            if unpacked * len(self.group_rows) > allowance:  # Judged by one group, so as not to unpack them all.
                raise limits.PARQUET_BOMB.error(self._path)
            if rows_read > rows:
                break
            yield cells
        if rows_read != rows:
            raise CcbmError(f"{self._path} is damaged: a row group does not have the {rows} rows that it claims.")

    def _stored_bytes(self, column: str, group: int) -> int:
        """Return the size of a column's pages in a row group, decompressed but still encoded."""
        chunks = self._file.metadata.row_group(group)
        positions = (n for n in range(chunks.num_columns) if self._file.schema.column(n).path == column)
        return sum(chunks.column(position).total_uncompressed_size for position in positions)


@contextmanager
def open_parquet(path: Path) -> Iterator[ParquetColumns]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 8, 0))
            if (tail := file.read()).endswith(b"PAR1"):  # It follows the length of the metadata.
                limits.PARQUET_FOOTER.check(int.from_bytes(tail[:-4], "little"), path)
            yield ParquetColumns(path, pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False))
    except MemoryError as error:
        raise CcbmError(
            f"{path} does not fit in memory. The limits are {limits.IMAGE_FILE} and {limits.ROW_GROUP}. "
            f"{limits.ROW_GROUP.advice}"
        ) from error
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise CcbmError(f"{path} cannot be read as Parquet: {error!s:.300}") from error


_BINARY = re.compile("(large_)?binary")
_PLAIN_TYPE = re.compile("(dictionary<values=)?((large_)?string|u?int|float|double|bool)")
_IMAGE_COLUMNS = ("image", "img", "photo", "picture", "pixel values", "jpg", "png")
_NOT_PHOTOS = frozenset(("mask", "masks", "segmentation", "seg", "annotation", "label", "depth", "thumbnail", "audio"))
_READ_LOCK = threading.Lock()  # So that threads which want one row group read it once.


def is_parquet_file(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" and not path.is_dir()


@dataclass(frozen=True)
class ParquetSchema:
    """A file's columns. `images` maps those of bytes to their fields, and the `plain` ones hold text or numbers.

    `class_labels` has the names for each ClassLabel column. `group_starts` are the first rows of the row groups.
    """

    names: list[str]
    images: dict[str, str]
    plain: list[str]
    class_labels: dict[str, list[Any]]
    group_starts: list[int]
    row_count: int

    @cached_property
    def likeliest_images(self) -> list[str]:
        """The column of images, or several if their names do not tell."""
        columns = list(self.images)
        if (position := find_column(columns, _IMAGE_COLUMNS)) is not None:
            return [columns[position]]
        return [name for name in columns if _NOT_PHOTOS.isdisjoint(name_words(name))] or columns

    @property
    def likeliest_labels(self) -> list[str]:
        """The column of labels, or none, or several if their names do not tell."""
        position = find_column(self.plain, LABEL_COLUMNS)
        return list(self.class_labels) if position is None else [self.plain[position]]


def check_row_count(files: list[Path]) -> None:
    """Raise if the shards have too many rows between them. This reads only their metadata."""
    rows = 0
    for path in files:
        if (rows := rows + read_schema(path).row_count) > limits.ROWS.most:
            raise limits.ROWS.error(files[0].parent)


def read_schema(path: Path) -> ParquetSchema:
    return _read_schema(path, file_version(path))


@lru_cache(maxsize=1024)
def _read_schema(path: Path, version: tuple[int, ...]) -> ParquetSchema:
    with open_parquet(path) as file:
        schema, (*group_starts, row_count) = file.schema, accumulate(file.group_rows, initial=0)
        images = {field.name: column for field in schema if (column := _image_column(field))}
        if not images:
            raise CcbmError(f"{path} has no column of image bytes. Its columns: {listing(schema.names, limit=10)}.")
        plain = [field.name for field in schema if _PLAIN_TYPE.match(str(field.type))]
        features = _read_features(schema, path)
    class_labels = {name: names for name in plain if isinstance(names := features.get(name, {}).get("names"), list)}
    return ParquetSchema(schema.names, images, plain, class_labels, group_starts, row_count)


def read_labels(path: Path, column: str | None) -> tuple[list[str], list[str | None]]:
    """Return a column's classes in their order, and each row's. A row without a label has None."""
    return _read_labels(path, file_version(path), column)


@lru_cache(maxsize=64)
def _read_labels(path: Path, version: tuple[int, ...], column: str | None) -> tuple[list[str], list[str | None]]:
    schema = _read_schema(path, version)
    if column is None or column not in schema.plain:
        return [], [None] * schema.row_count
    values, distinct = _read_values(path, column)
    if column in schema.class_labels:
        names = list(map(str, schema.class_labels[column]))
        check_class_limits(names, path)
        check_class_names(classes := list(map(tidy, names)), path)
        if invalid := [v for v in distinct if v is not None and not (isinstance(v, int) and -1 <= v < len(classes))]:
            raise CcbmError(
                f"{path}: {column} holds {abbreviate(invalid[0])}, but there are {len(classes)} class names."
            )
        labels = {value: None if value in (None, -1) else classes[value] for value in distinct}
    else:
        labels = {value: tidy(value) or None if isinstance(value, str) else None for value in distinct}
        classes = sorted(set(filter(None, labels.values())))
    return classes, [labels[value] for value in values]


def read_cells(path: Path, column: str) -> list[str]:
    """Return a column of text or numbers as text."""
    schema = read_schema(path)
    if column not in schema.plain:
        raise CcbmError(f"{path}: the column {column!r} holds neither text nor numbers.")
    values = read_labels(path, column)[1] if column in schema.class_labels else _read_values(path, column)[0]
    return ["" if value is None else str(value) for value in values]


def _image_column(field: Any) -> str | None:
    """Name the bytes that a column holds, itself or as the field `bytes` of a struct."""
    if str(field.type).startswith("struct<"):
        has_bytes = any(part.name == "bytes" and _BINARY.match(str(part.type)) for part in field.type)
        return f"{field.name}.bytes" if has_bytes else None
    return field.name if _BINARY.match(str(field.type)) else None


def _read_values(path: Path, column: str) -> tuple[list[Any], list[Any]]:
    """Return each row's value, and the different ones."""
    values: list[Any] = []
    distinct: dict[Any, Any] = {}
    names = 0
    with open_parquet(path) as file:
        for batch in (batch for group in range(len(file.group_rows)) for batch in file.batches(column, group)):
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
def _read_row_group(path: Path, version: tuple[int, ...], field: str, group: int) -> list[bytes]:
    """Read the images of one row group.

    A row that only names a file elsewhere comes out empty: a dataset must not make us open other files.
    """
    with open_parquet(path) as file:
        return [cell or b"" for cell in file.read(field, group)]


def row_bytes(path: Path, row: int, column: str | None = None) -> bytes:
    """Read one row's image, or nothing past the end. Its row group stays in memory, so ask for rows in order."""
    version = file_version(path)
    with _READ_LOCK:
        schema = _read_schema(path, version)
        if row >= schema.row_count:
            return b""
        group = bisect_right(schema.group_starts, row) - 1
        field = schema.images[column or schema.likeliest_images[0]]
        return _read_row_group(path, version, field, group)[row - schema.group_starts[group]]


def row_labels(path: Path) -> list[str | None]:
    """Return each row's label, if it is clear which column has them."""
    columns = read_schema(path).likeliest_labels
    return read_labels(path, columns[0] if len(columns) == 1 else None)[1]


def row_keys(path: Path, column: str | None = None) -> list[tuple[str, str | None]]:
    """Return each row's digest, and its problem if it has one."""
    return _hash_rows(path, file_version(path), column or read_schema(path).likeliest_images[0])


@lru_cache(maxsize=1024)
def _hash_rows(path: Path, version: tuple[int, ...], column: str) -> list[tuple[str, str | None]]:
    keys: list[tuple[str, str | None]] = []
    for row in range(_read_schema(path, version).row_count):
        data = row_bytes(path, row, column)
        keys.append((digest_bytes(data), check_header(data) if data else "the row holds no image bytes"))
    return keys


def row_key(path: Path, row: int, column: str | None = None) -> str | None:
    keys = row_keys(path, column)
    return keys[row][0] if row < len(keys) else None


def find_image_column(example: Example) -> str:
    """Name the column that an example was read from. Of several, its key tells which."""
    schema = read_schema(example.path)
    columns = list(dict.fromkeys([*schema.likeliest_images, *schema.images])) if len(schema.images) > 1 else []
    found = (name for name in columns if row_key(example.path, example.row or 0, name) == example.key)
    return next(found, None) or schema.likeliest_images[0]


def row_examples(path: Path) -> list[Example]:
    """Return an example for every row. A row without a label gets an empty one."""
    rows = enumerate(zip(row_labels(path), row_keys(path), strict=True))
    return [Example(label or "", key, path, row, problem) for row, (label, (key, problem)) in rows]
