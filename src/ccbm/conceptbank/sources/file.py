"""Concepts from a user's file: a mapping, a table or a plain list."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ccbm.core.files import read_text
from ccbm.core.names import name_key, strip_list_marker
from ccbm.data.tables import CLASS_HEADERS, Rows, column_of, read_table
from ccbm.errors import CcbmError, listing, suggestion

ConceptsFile = dict[str, list[str]] | list[str]

_CONCEPT_HEADERS = ("concept", "concepts")
_FORMS = '{"class": ["concept", ...]} or ["concept", ...]'


def read_concepts_file(path: Path) -> ConceptsFile:
    """Each class's concepts, or a plain list. The suffix decides the form; any other is a list of lines."""
    text, suffix = read_text(path), path.suffix.lower()
    content: ConceptsFile
    if suffix in (".json", ".yaml", ".yml"):
        content = _structured(text, path)
    elif suffix in (".csv", ".tsv"):
        content = _table(text, path)
    else:
        content = _phrases(line for line in text.splitlines() if not line.lstrip().startswith(("#", "```")))
    if not (any(content.values()) if isinstance(content, dict) else content):
        raise CcbmError(f"{path} holds no concepts.")
    return content


def select_classes(content: dict[str, list[str]], classes: list[str], path: Path) -> dict[str, list[str]]:
    """The entries of these classes, matched by name. Other classes in the file are passed over."""
    by_key: dict[str, list[str]] = {}
    for name, phrases in content.items():
        by_key.setdefault(name_key(name), []).extend(phrases)
    found = {name: by_key.get(name_key(name), []) for name in classes}
    if not any(found.values()):
        raise CcbmError(
            f"{path} has concepts for {listing(content)}, but for none of {listing(classes)}."
            f"{suggestion(classes[0], content)}"
        )
    return found


def _phrases(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(phrase for line in lines if (phrase := strip_list_marker(line))))


def _merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A class that is listed twice keeps both lists, where a parser would keep the last."""
    merged: dict[str, Any] = {}
    for name, value in pairs:
        both = isinstance(merged.get(name), list) and isinstance(value, list)
        merged[name] = merged[name] + value if both else value
    return merged


class _Loader(yaml.BaseLoader):
    """Every scalar stays a string, so that the classes `no` and `007` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        return _merged(self.construct_pairs(node, deep=True))


def _structured(text: str, path: Path) -> ConceptsFile:
    try:
        is_json = path.suffix.lower() == ".json"
        content = json.loads(text, object_pairs_hook=_merged) if is_json else yaml.load(text, _Loader)
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise CcbmError(f"{path} cannot be parsed: {' '.join(str(error).split())}") from error
    if isinstance(content, dict):
        return {name: _strings(value or [], f"{path}: {name!r}") for name, value in content.items()}
    return _strings(content or [], str(path))


def _strings(value: object, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise CcbmError(f"{where} must be a list of phrases, not {value!r:.60}. The forms are {_FORMS}.")
    return _phrases(value)


def _table(text: str, path: Path) -> ConceptsFile:
    header, rows = read_table(text, path, (CLASS_HEADERS, _CONCEPT_HEADERS))
    if header:
        owner, concept = (column_of(header, names) or 0 for names in (CLASS_HEADERS, _CONCEPT_HEADERS))
        return _pairs(rows, owner, concept, len(header), path)
    if all(len(cells) == 1 for _, cells in rows):
        if rows and name_key(rows[0][1][0]) in CLASS_HEADERS:
            raise CcbmError(f"{path} has a column of classes, but none of concepts.")
        titles = [at for at, (_, cells) in enumerate(rows, start=1) if name_key(cells[0]) in _CONCEPT_HEADERS]
        below = rows[titles[0] if titles else 0 :]
        return _phrases(cells[0] for _, cells in below if name_key(cells[0]) not in _CONCEPT_HEADERS)
    return _pairs(rows, 0, 1, 2, path)


def _pairs(rows: Rows, owner: int, concept: int, width: int, path: Path) -> ConceptsFile:
    table: dict[str, list[str]] = {}
    for line, cells in rows:
        if len(cells) > width:
            raise CcbmError(
                f"{path}, line {line}: {len(cells)} cells where {width} are expected. "
                'Put one class and one concept in each row, under the header "class,concept", '
                "and quote a concept that has a comma."
            )
        name, phrase = ([*cells, *[""] * width][column] for column in (owner, concept))
        if phrase and not name:
            raise CcbmError(f"{path}, line {line}: the concept {phrase!r} has no class.")
        table.setdefault(name, []).append(phrase)
    return {name: _phrases(phrases) for name, phrases in table.items()}
