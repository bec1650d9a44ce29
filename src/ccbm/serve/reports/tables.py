"""A report as CSV, JSON Lines or Parquet: one row an image, in the order of the data."""

import csv
import json
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from ccbm.data.tables import escape_for_spreadsheet
from ccbm.serve.batch import ImageResult
from ccbm.serve.model import ExportedModel

_ROWS_PER_GROUP = 4096
_FIELDS = ("path", "truth", "label", "probability", "unknown", "logit", "bias", "remainder")
_LAST_FIELDS = ("without_photos", "unnamed", "named_label", "explained")


def _make_row(case: ImageResult) -> dict[str, Any]:
    """`cc predict`'s entry, with the true class. A file name need not be valid Unicode, so it is escaped."""
    row = case.result.to_dict() | {"truth": case.truth}
    return row | {"path": row["path"] and row["path"].encode(errors="backslashreplace").decode()}


def _write_csv(cases: Iterable[ImageResult], model: ExportedModel, path: Path, top: int) -> None:
    top = min(top, len(model.metadata.concepts))
    # Later additions come last, so that the other columns stand where programs that count them expect.
    columns = [(field, rank) for rank in range(top) for field in ("name", "score", "contribution")]
    columns += [("basis", rank) for rank in range(top)]
    headings = [f"{'concept' if field == 'name' else field}_{rank + 1}" for field, rank in columns]
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read UTF-8.
        writer = csv.writer(file)
        writer.writerow(["row", *_FIELDS, "error", *headings, *_LAST_FIELDS])
        for number, row in enumerate(map(_make_row, cases), start=1):
            reasons = row.get("concepts", [])
            values = [reasons[rank][field] if rank < len(reasons) else None for field, rank in columns]
            cells = [number, *map(row.get, _FIELDS), row.get("error"), *values, *map(row.get, _LAST_FIELDS)]
            writer.writerow(map(escape_for_spreadsheet, cells))


def _write_json_lines(cases: Iterable[ImageResult], model: ExportedModel, path: Path, top: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{json.dumps(_make_row(case))}\n" for case in cases)


def _write_parquet(cases: Iterable[ImageResult], model: ExportedModel, path: Path, top: int) -> None:
    import pyarrow
    import pyarrow.parquet

    text, real = pyarrow.string(), pyarrow.float64()
    types = dict(zip(_FIELDS, (text, text, text, real, pyarrow.bool_(), real, real, real), strict=True))
    reason = {"name": text, "score": real, "contribution": real, "basis": text, "absent": pyarrow.bool_()}
    reasons = pyarrow.list_(pyarrow.struct(reason))
    metadata = {"model_sha256": model.sha256, "provenance": model.metadata.provenance.model_dump_json()}
    types |= {"concepts": reasons, "error": text, "against": reasons}
    types |= dict(zip(_LAST_FIELDS, (pyarrow.bool_(), real, text, pyarrow.bool_()), strict=True))
    schema = pyarrow.schema(types, metadata)
    rows = map(_make_row, cases)
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROWS_PER_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


TABLE_WRITERS: dict[str, Callable[[Iterable[ImageResult], ExportedModel, Path, int], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
