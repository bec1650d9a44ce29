"""Concepts from a user's file: a mapping, a table or a plain list."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from ccbm.core import limits
from ccbm.core.files import read_text
from ccbm.core.names import name_key, strip_list_marker
from ccbm.data.documents import load_json_or_yaml
from ccbm.data.examples import check_class_limits
from ccbm.data.tables import CONCEPT_COLUMNS, LABEL_COLUMNS, Row, find_column, pick_cells, read_table
from ccbm.errors import CcbmError, listing, suggestion

ConceptsFile = dict[str, list[str]] | list[str]

_FORMS = '{"class": ["concept", ...]} or ["concept", ...]'


def read_concepts_file(path: Path) -> ConceptsFile:
    """Read each class's concepts, or a plain list. The suffix decides the form; any other is a list of lines."""
    text, suffix = read_text(path, limits.CONCEPTS_FILE), path.suffix.lower()
    content: ConceptsFile
    if suffix in (".json", ".yaml", ".yml"):
        content = parse_concepts(load_json_or_yaml(text, path), path)
    elif suffix in (".csv", ".tsv"):
        content = _parse_table(text, path)
    else:
        content = _clean([line for line in text.splitlines() if not line.lstrip().startswith(("#", "```"))], path)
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


def check_concept_limits(phrases: Iterable[str], path: Path) -> None:
    """Refuse too many phrases, or too long a one. Call this before tidying them, which takes far longer."""
    distinct = set(phrases) - {""}
    limits.CONCEPTS.check(len(distinct), path)
    limits.PHRASE.check_length(max(distinct, key=len, default=""), path)


def _clean(content: ConceptsFile, path: Path) -> ConceptsFile:
    """Tidy the phrases as they were written, and leave out repeats and empty ones."""
    if isinstance(content, list):
        check_concept_limits(content, path)
        return _clean_phrases(content)
    check_class_limits(content, path)
    check_concept_limits(chain.from_iterable(content.values()), path)
    return {name: _clean_phrases(phrases) for name, phrases in content.items()}


def _clean_phrases(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(strip_list_marker, dict.fromkeys(lines)))))


def parse_concepts(content: object, path: Path) -> ConceptsFile:
    """Return the phrases in what `load_json_or_yaml` gave."""
    if isinstance(content, dict):
        check_class_limits(content, path)
        return _clean({name: _require_phrases(own or [], f"{path}: {name!r}") for name, own in content.items()}, path)
    return _clean(_require_phrases(content or [], str(path)), path)


def _require_phrases(value: object, location: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise CcbmError(f"{location} must be a list of phrases, not {value!r:.60}. The forms are {_FORMS}.")
    return value


def _parse_table(text: str, path: Path) -> ConceptsFile:
    header, body = read_table(text, path, (LABEL_COLUMNS, CONCEPT_COLUMNS))
    if header:
        class_column, concept_column = (find_column(header, names) or 0 for names in (LABEL_COLUMNS, CONCEPT_COLUMNS))
        return _group_by_class(body, class_column, concept_column, len(header), path)
    rows = list(body)
    if all(len(cells) == 1 for _, cells in rows):
        check_concept_limits((cells[0] for _, cells in rows), path)
        if rows and name_key(rows[0][1][0]) in LABEL_COLUMNS:
            raise CcbmError(f"{path} has a column of classes, but none of concepts.")
        header_rows = [
            position for position, (_, cells) in enumerate(rows, start=1) if name_key(cells[0]) in CONCEPT_COLUMNS
        ]
        listed = rows[header_rows[0] if header_rows else 0 :]
        return _clean_phrases(cells[0] for _, cells in listed if name_key(cells[0]) not in CONCEPT_COLUMNS)
    return _group_by_class(rows, 0, 1, 2, path)


def _group_by_class(
    rows: Iterable[Row], class_column: int, concept_column: int, width: int, path: Path
) -> ConceptsFile:
    table: dict[str, list[str]] = {}
    for line, cells in rows:
        if len(cells) > width:
            raise CcbmError(
                f"{path}, line {line}: {len(cells)} cells where {width} are expected. "
                'Put one class and one concept in each row, under the header "class,concept", '
                "and quote a concept that has a comma."
            )
        name, phrase = pick_cells(cells, (class_column, concept_column))
        if phrase and not name:
            raise CcbmError(f"{path}, line {line}: the concept {phrase!r:.60} has no class.")
        table.setdefault(name, []).append(phrase)
    return _clean(table, path)
