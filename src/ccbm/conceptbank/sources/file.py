"""Concepts from a user's file: a mapping, a table or a plain list."""

from collections.abc import Container, Iterable
from itertools import chain
from pathlib import Path

from ccbm.conceptbank.sources.table import parse_concept_table
from ccbm.core import limits
from ccbm.core.files import read_text
from ccbm.core.names import strip_list_marker
from ccbm.data.documents import load_json_or_yaml
from ccbm.data.examples import check_class_limits
from ccbm.errors import CcbmError

ConceptsFile = dict[str, list[str]] | list[str]

_FORMS = '{"class": ["concept", ...]} or ["concept", ...]'


def read_concepts_file(path: Path, classes: Container[str] = ()) -> ConceptsFile:
    """Read each class's concepts, or a plain list. The suffix decides the form; any other is a list of lines.

    The known `classes` tell whether a table without a header has them in its first row or its first column.
    """
    text, suffix = read_text(path, limits.CONCEPTS_FILE), path.suffix.lower()
    content: ConceptsFile
    if suffix in (".json", ".yaml", ".yml"):
        content = parse_concepts(load_json_or_yaml(text, path), path)
    elif suffix in (".csv", ".tsv"):
        content = _clean(parse_concept_table(text, path, classes), path)
    else:
        content = _clean([line for line in text.split("\n") if not line.lstrip().startswith(("#", "```"))], path)
    if not (any(content.values()) if isinstance(content, dict) else content):
        raise CcbmError(f"{path} holds no concepts.")
    return content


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
