"""The cells of a Parquet file's columns, within the limits. A few kilobytes can unpack to terabytes."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ccbm.core import limits
from ccbm.errors import CcbmError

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
