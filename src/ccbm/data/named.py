"""Public datasets by name. Each is fetched by its own library and laid out as Parquet, like any other data."""

import inspect
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

from ccbm.core.files import atomic_write
from ccbm.core.progress import OnProgress, silent, track_progress
from ccbm.data.examples import SPLIT_NAMES, Split
from ccbm.data.parquet import row_labels
from ccbm.errors import CcbmError, listing, suggestion

_SHORT_NAMES = {"cifar10": "torchvision:CIFAR10", "cifar100": "torchvision:CIFAR100"}
_TORCHVISION_SPLITS: dict[Split, tuple[str, ...]] = {"train": ("train", "trainval"), "test": ("test", "val")}
_ROW_GROUP = 100


def fetch(name: str, root: Path, on_progress: OnProgress = silent) -> tuple[Path, Path | None]:
    """The training and test files of `cifar10`, `cifar100`, `torchvision:CLASS` or `hf:ID[:CONFIG]`, under `root`."""
    library, _, dataset = _SHORT_NAMES.get(name.lower().replace("-", ""), name).partition(":")
    if library not in ("torchvision", "hf") or not dataset:
        raise CcbmError(
            f"{name} does not exist, and is no dataset's name. Those are cifar10, cifar100, torchvision:NAME and hf:ID."
        )
    try:
        with redirect_stdout(sys.stderr):  # Standard output is the command's result.
            found = (_from_hub if library == "hf" else _from_torchvision)(dataset, root, on_progress)
    except CcbmError:
        raise
    except Exception as error:  # Downloaders and readers of many formats share no base class.
        reason = " ".join(str(error).split())[:300]
        raise CcbmError(f"Cannot fetch {name} into {root}: {type(error).__name__}: {reason}") from error
    if "train" not in found:
        raise CcbmError(f"{name} has no training split with labels.")
    return found["train"], found.get("test")


def _from_hub(name: str, root: Path, on_progress: OnProgress) -> dict[Split, Path]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would report the download to a server besides the hub.
    source, config = (name, None) if Path(name).exists() or ":" not in name else name.rsplit(":", 1)
    splits = datasets.load_dataset(source, config, cache_dir=str(root / "huggingface"))
    found: dict[Split, Path] = {}
    for split, names in SPLIT_NAMES.items():
        for part in (splits[own] for own in names if own in splits):
            path = root / "parquet" / f"{part._fingerprint}.parquet"
            if not path.exists():  # The bytes go into the file, where the library may hold only paths.
                tables = map(datasets.table.embed_table_storage, part.with_format("arrow").iter(_ROW_GROUP))
                _write(path, part.features.arrow_schema, tables, len(part), on_progress)
            if any(row_labels(path)):  # A test split's labels are often withheld.
                found[split] = path
                break
    return found


def _from_torchvision(name: str, root: Path, on_progress: OnProgress) -> dict[Split, Path]:
    import torchvision

    known = {own.lower(): own for own in torchvision.datasets.__all__}
    if name.lower() not in known:
        raise CcbmError(f"torchvision has no dataset {name!r}.{suggestion(name, known.values())}")
    name = known[name.lower()]
    kind = getattr(torchvision.datasets, name)
    parameters = inspect.signature(kind).parameters
    found: dict[Split, Path] = {}
    for split in ("train", "test") if parameters.keys() & {"train", "split"} else ("train",):
        found[split] = root / "parquet" / f"{name}-{split}.parquet"
        if not found[split].exists():
            dataset = _open(kind, root, split)
            schema = _schema(_class_names(dataset, name))
            _write(found[split], schema, _tables(dataset, schema), len(dataset), on_progress)
    return found


def _open(kind: Any, root: Path, split: Split) -> Any:
    """torchvision's datasets agree on little, so each gets the arguments that its signature names."""
    parameters = inspect.signature(kind).parameters
    # With its own loader a photo keeps its bytes, where it would otherwise be stored as a far larger PNG.
    wanted = {"train": split == "train", "download": True, "loader": lambda path: Path(path).read_bytes()}
    options = {name: value for name, value in wanted.items() if name in parameters}
    if "split" not in parameters:
        return kind(str(root), **options)
    usual, other = _TORCHVISION_SPLITS[split]
    try:
        return kind(str(root), split=usual, **options)
    except ValueError:
        return kind(str(root), split=other, **options)


def _class_names(dataset: Any, name: str) -> list[str]:
    names = getattr(dataset, "classes", None) or getattr(dataset, "categories", None)
    if not names:
        raise CcbmError(f"torchvision gives no class names for {name}, and concepts need them. Try an hf: dataset.")
    return [listing(own) if isinstance(own, tuple) else re.sub(r"^\d+ - ", "", str(own)) for own in names]


def _schema(classes: list[str]) -> Any:
    import pyarrow

    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": classes}}
    columns = {"image": pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()}), "label": pyarrow.int64()}
    return pyarrow.schema(columns, {"huggingface": json.dumps({"info": {"features": features}})})


def _tables(dataset: Any, schema: Any) -> Iterator[Any]:
    import pyarrow

    pairs = (dataset[index] for index in range(len(dataset)))
    while batch := list(islice(pairs, _ROW_GROUP)):
        rows = [{"image": {"bytes": _encoded(image)}, "label": int(label)} for image, label in batch]
        yield pyarrow.Table.from_pylist(rows, schema)


def _encoded(image: Any) -> bytes:
    if isinstance(image, bytes):
        return image
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _write(path: Path, schema: Any, tables: Iterable[Any], rows: int, on_progress: OnProgress) -> None:
    import pyarrow.parquet

    with (
        track_progress(on_progress, "Storing the dataset", -(-rows // _ROW_GROUP), "batches", "") as advance,
        atomic_write(path) as draft,
        pyarrow.parquet.ParquetWriter(draft, schema) as writer,
    ):
        for table in tables:
            writer.write_table(table)
            advance()
