"""Concepts from a user's file: a mapping, a table or a plain list."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ccbm.core.files import read_text
from ccbm.core.names import name_key, strip_list_marker
from ccbm.data.tables import CONCEPT_COLUMNS, LABEL_COLUMNS, Rows, find_column, read_table
from ccbm.errors import CcbmError, listing, suggestion

ConceptsFile = dict[str, list[str]] | list[str]

_FORMS = '{"class": ["concept", ...]} or ["concept", ...]'


def read_concepts_file(path: Path) -> ConceptsFile:
    """Read each class's concepts, or a plain list. The suffix decides the form; any other is a list of lines."""
    text, suffix = read_text(path), path.suffix.lower()
    content: ConceptsFile
    if suffix in (".json", ".yaml", ".yml"):
        content = parse_concepts(load_json_or_yaml(text, path), path)
    elif suffix in (".csv", ".tsv"):
        content = _parse_table(text, path)
    else:
        content = _clean_phrases(line for line in text.splitlines() if not line.lstrip().startswith(("#", "```")))
    if not (any(content.values()) if isinstance(content, dict) else content):
        raise CcbmError(f"{path} holds no concepts.")
    return content


def select_classes(content: dict[str, list[str]], classes: list[str], path: Path) -> dict[str, list[str]]:
    """The entries of these classes, matched by name. Other classes in the file are passed over."""
    phrases_by_key: dict[str, list[str]] = {}
    for name, phrases in content.items():
        phrases_by_key.setdefault(name_key(name), []).extend(phrases)
    selected = {name: phrases_by_key.get(name_key(name), []) for name in classes}
    if not any(selected.values()):
        raise CcbmError(
            f"{path} has concepts for {listing(content)}, but for none of {listing(classes)}."
            f"{suggestion(classes[0], content)}"
        )
    return selected


def _clean_phrases(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(phrase for line in lines if (phrase := strip_list_marker(line))))


def _merge_repeated_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Build a mapping in which a class that is listed twice keeps both lists, where a parser would keep the last."""
    merged: dict[str, Any] = {}
    for name, value in pairs:
        both_are_lists = isinstance(merged.get(name), list) and isinstance(value, list)
        merged[name] = merged[name] + value if both_are_lists else value
    return merged


class _StringLoader(yaml.BaseLoader):
    """A YAML loader that leaves every scalar a string, so that the classes `no` and `007` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        return _merge_repeated_keys(self.construct_pairs(node, deep=True))


def load_json_or_yaml(text: str, path: Path) -> object:
    """Parse a user's JSON or YAML, by the suffix of `path`."""
    try:
        is_json = path.suffix.lower() == ".json"
        return json.loads(text, object_pairs_hook=_merge_repeated_keys) if is_json else yaml.load(text, _StringLoader)
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise CcbmError(f"{path} cannot be parsed: {' '.join(str(error).split())}") from error


def parse_concepts(content: object, path: Path) -> ConceptsFile:
    """Return the phrases in what `load_json_or_yaml` gave."""
    if isinstance(content, dict):
        return {name: _parse_phrase_list(value or [], f"{path}: {name!r}") for name, value in content.items()}
    return _parse_phrase_list(content or [], str(path))


def _parse_phrase_list(value: object, location: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise CcbmError(f"{location} must be a list of phrases, not {value!r:.60}. The forms are {_FORMS}.")
    return _clean_phrases(value)


def _parse_table(text: str, path: Path) -> ConceptsFile:
    header, rows = read_table(text, path, (LABEL_COLUMNS, CONCEPT_COLUMNS))
    if header:
        class_column, concept_column = (find_column(header, names) or 0 for names in (LABEL_COLUMNS, CONCEPT_COLUMNS))
        return _group_by_class(rows, class_column, concept_column, len(header), path)
    if all(len(cells) == 1 for _, cells in rows):
        if rows and name_key(rows[0][1][0]) in LABEL_COLUMNS:
            raise CcbmError(f"{path} has a column of classes, but none of concepts.")
        header_rows = [
            position for position, (_, cells) in enumerate(rows, start=1) if name_key(cells[0]) in CONCEPT_COLUMNS
        ]
        body = rows[header_rows[0] if header_rows else 0 :]
        return _clean_phrases(cells[0] for _, cells in body if name_key(cells[0]) not in CONCEPT_COLUMNS)
    return _group_by_class(rows, 0, 1, 2, path)


def _group_by_class(rows: Rows, class_column: int, concept_column: int, width: int, path: Path) -> ConceptsFile:
    table: dict[str, list[str]] = {}
    for line, cells in rows:
        if len(cells) > width:
            raise CcbmError(
                f"{path}, line {line}: {len(cells)} cells where {width} are expected. "
                'Put one class and one concept in each row, under the header "class,concept", '
                "and quote a concept that has a comma."
            )
        name, phrase = ([*cells, *[""] * width][column] for column in (class_column, concept_column))
        if phrase and not name:
            raise CcbmError(f"{path}, line {line}: the concept {phrase!r} has no class.")
        table.setdefault(name, []).append(phrase)
    return {name: _clean_phrases(phrases) for name, phrases in table.items()}
