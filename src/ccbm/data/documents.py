"""Parse JSON and YAML as people write them, within the limits. Predicting needs neither, and loads no YAML parser."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from ccbm.core import limits
from ccbm.core.limits import parse_nested
from ccbm.data.text_files import CODE_FENCE
from ccbm.errors import CcbmError

_BaseLoader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # Far faster, where PyYAML has libyaml.


def load_json_or_yaml(text: str, path: Path) -> object:
    """Parse a user's JSON or YAML, by the suffix of `path`."""
    text = CODE_FENCE.sub("", text)
    try:
        if path.suffix.lower() == ".json":
            return parse_nested(text, path, partial(json.loads, object_pairs_hook=_merge_repeated_keys))
        _check_yaml_extent(text, path)
        return yaml.load(text, _StringLoader)
    except (ValueError, TypeError, yaml.YAMLError) as error:
        if "maximum nesting depth" in str(error):  # libyaml reads ahead, and may reach its own limit before ours.
            raise limits.NESTING.error(path) from error
        raise CcbmError(f"{path} cannot be parsed: {' '.join(str(error)[:500].split())}") from error


def _merge_repeated_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Build a mapping in which a class that is listed twice keeps both lists, where a parser would keep the last."""
    merged: dict[str, Any] = {}
    for name, value in pairs:
        if not isinstance(value, list):
            if value or not isinstance(merged.get(name), list):  # A key with nothing under it takes nothing away.
                merged[name] = value
        elif isinstance(merged.get(name), list):
            merged[name] += value
        else:
            merged[name] = value.copy()  # Through an alias, another class may have the same list.
    return merged


class _StringLoader(_BaseLoader):  # type: ignore[misc]
    """A YAML loader that leaves every scalar a string, so that the classes `no` and `007` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        return _merge_repeated_keys(self.construct_pairs(node, deep=True))


@dataclass(slots=True)
class _Extent:
    """How much a YAML node holds, with its aliases written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def _check_yaml_extent(text: str, path: Path) -> None:
    """Measure a document from the parser's events, which take no recursion, and build nothing.

    Nine lines of aliases can stand for a billion values, and deep nesting overflows the stack of libyaml's loader.
    """
    anchors: dict[str | None, _Extent] = {}
    open_nodes = [_Extent()]
    values = 0
    characters = 0
    for event in yaml.parse(text, _BaseLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.AliasEvent):
                node = anchors.get(event.anchor, _Extent())  # The loader reports an unknown one.
            elif isinstance(event, yaml.ScalarEvent):
                node = anchors[event.anchor] = _Extent(characters=len(event.value))
            else:
                node = anchors[event.anchor] = _Extent(depth=1)
            values += node.values
            characters += node.characters
            for limit, amount in (
                (limits.YAML_VALUES, values),
                (limits.CONCEPTS_FILE, characters),
                (limits.NESTING, len(open_nodes) - 1 + node.depth),
            ):
                if amount > limit.most:
                    raise limit.error(path)
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append(node)
                continue
        else:
            continue
        parent = open_nodes[-1]
        parent.values += node.values
        parent.characters += node.characters
        parent.depth = max(parent.depth, node.depth + 1)
