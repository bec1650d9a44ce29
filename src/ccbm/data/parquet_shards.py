"""The configurations and splits in a folder of Parquet files, by the names that Hugging Face gives them."""

import re
from pathlib import Path

from ccbm.core.names import name_key
from ccbm.data.layout_names import parse_split_name, split_named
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
