"""The configurations, splits and labels of Parquet files."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from ccbm.core.names import name_key
from ccbm.data.columns import COLUMN_OPTIONS, choice_error, choose_split_column, find_named_column, may_name_splits
from ccbm.data.examples import SPLIT_NAMES, Example
from ccbm.data.layout import Layout, parse_split_name, split_key, split_named
from ccbm.data.options import ReadOptions
from ccbm.data.parquet import ParquetSchema, check_row_count, read_cells, read_labels, read_schema, row_keys
from ccbm.errors import CcbmError, listing, suggestion

_SHARD_NUMBER = re.compile(r"[-_]\d+-of-\d+.*")
_DIGEST = re.compile(r"[-_][0-9a-f]{8,}(?![^\W_])")
_DEFAULT = "default"


def find_shards(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.rglob("*.parquet")) if file.is_file())
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def shards_by_split(folder: Path, config: str | None = None) -> dict[str, list[Path]]:
    """Return the shards of one configuration, or of "all", by split. Those whose names give no split are under ""."""
    files = find_shards(folder)
    # Beside a plain `train`, both `train_extra` and `extra` are other splits. Alone, `cars_train` is `train`.
    among_splits = {
        folder.joinpath(*parts[:depth])
        for parts in (_name_parts(file, folder) for file in files)
        for depth, name in enumerate(parts)
        if split_named(name)
    }
    configs: dict[str, dict[str, list[Path]]] = {}
    for file in files:
        name, split = _place(file, folder, among_splits)
        configs.setdefault(_DEFAULT if config == "all" else name, {}).setdefault(split, []).append(file)
    if config in configs or (len(configs) == 1 and config in (None, "all", _DEFAULT)):
        return configs.get(config or "") or next(iter(configs.values()))
    fault = f"has no configuration {config!r}.{suggestion(config, configs)} It " if config else ""
    raise CcbmError(
        f"{folder} {fault}holds the configurations {listing(configs, limit=20)}. "
        "Name one with --config NAME, or merge them with --config all, or name the folder or file that you mean."
    )


def _name_parts(file: Path, folder: Path) -> list[str]:
    return [*file.relative_to(folder).parts[:-1], _DIGEST.sub("", _SHARD_NUMBER.sub("", file.stem))]


def _place(file: Path, folder: Path, among_splits: set[Path]) -> tuple[str, str]:
    """Return a shard's configuration and its split. The first name in its path that is a split's parts the two."""
    parts = _name_parts(file, folder)
    config: list[str] = []
    for depth, name in enumerate(parts):
        is_file, parsed = depth == len(parts) - 1, parse_split_name(name)
        split = split_named(name)
        if not split and folder.joinpath(*parts[:depth]) in among_splits and name != "data":
            split = name_key(name)
        elif not split and parsed:
            split, config = parsed.split, [*config, re.sub(r"(?i)[-_ .]?(?:train|test|val|dev|eval)[a-z]*", "", name)]
        if split:
            return "/".join(part.strip("-_ .") for part in config) or _DEFAULT, split
        if not is_file and name != "data" and "=" not in name:  # The last is a partition, as Spark writes them.
            config.append(name)
    return "/".join(config) or _DEFAULT, ""


def read_parquet_layout(path: Path, options: ReadOptions) -> Layout:
    """Read the labels of a file, or of a folder's shards. A split that will not be used is not opened."""
    shards = shards_by_split(path, options.get("config")) if path.is_dir() else {"": [path]}
    wanted = {"", "train", *SPLIT_NAMES["test"], split_key(options.get("test_split") or "")}
    splits: dict[str, list[Example]] = {}
    classes: dict[str, None] = {}
    image_columns: dict[Path, str] = {}
    origins: dict[str, str] = {}
    for split, files in shards.items():
        if split not in wanted and "train" in shards:
            splits[split] = []
            continue
        check_row_count(files)
        for file in files:
            schema = read_schema(file)
            image, label = _choose_columns(schema, options, file, is_needed=split in ("", "train"))
            names, labels = read_labels(file, label)
            split_column, row_splits = (
                _read_splits(schema, label, options, file) if split in ("", "train") else ("", [])
            )
            for row, (name, own) in enumerate(zip(labels, row_splits or [split] * len(labels), strict=True)):
                splits.setdefault(own, []).append(Example(name or "", "", file, row))
            classes |= dict.fromkeys(names)
            image_columns[file] = image
            roles = {"images": image, "labels": label, "splits": split_column}
            origins.setdefault(split, ", ".join(f"{role} in {name!r}" for role, name in roles.items() if name))
    if not any(example.label for examples in splits.values() for example in examples):
        raise CcbmError(
            f"{path} has no labels. It needs a column that holds class names, or numbers with Hugging Face's "
            "ClassLabel metadata. Name it label, or pass --label-column NAME."
        )
    origin = f"its rows ({origins.get('train') or next(iter(origins.values()))})"
    load = partial(_load_rows, image_columns=image_columns)
    return Layout(path, splits, origin, options=(*COLUMN_OPTIONS, "config"), classes=list(classes), load=load)


def _choose_columns(schema: ParquetSchema, options: ReadOptions, file: Path, is_needed: bool) -> tuple[str, str | None]:
    """Name the column of images, and any column of labels. A test split's may be withheld."""
    images, labels = schema.likeliest_images, schema.likeliest_labels
    if (position := find_named_column(list(schema.images), options, "image_column", file)) is not None:
        images = [list(schema.images)[position]]
    if is_needed or options.get("label_column") in schema.names:
        if (position := find_named_column(schema.names, options, "label_column", file)) is not None:
            labels = [schema.names[position]]
    elif options.get("label_column"):
        labels = []
    for role, columns in (("image", images), ("label", labels)):
        if len(columns) > 1:
            raise choice_error(file, role, columns)
    return images[0], next(iter(labels), None)


def _read_splits(schema: ParquetSchema, label: str | None, options: ReadOptions, file: Path) -> tuple[str, list[str]]:
    """Return the heading of any column of splits, and each row's split."""
    names = schema.names
    candidates = [c for c, name in enumerate(names) if name != label and name in schema.plain and may_name_splits(name)]
    column = choose_split_column(names, candidates, lambda c: set(read_cells(file, names[c])), options, file)
    if column is None:
        return "", []
    cells = read_cells(file, names[column.position])
    splits = {cell: column.read(cell, str(file)) for cell in dict.fromkeys(cells)}
    return names[column.position], [splits[cell] for cell in cells]


def _load_rows(examples: list[Example], image_columns: dict[Path, str]) -> list[Example]:
    keys = {file: row_keys(file, image_columns[file]) for file in {example.path: None for example in examples}}
    found = ((example, keys[example.path][example.row or 0]) for example in examples)
    return [replace(example, key=key, problem=problem) for example, (key, problem) in found]
