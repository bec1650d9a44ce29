"""Concepts and answers as a program holds them, in the forms that their files have."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ccbm.data.frames import as_frame, is_frame, label_text
from ccbm.data.in_memory import is_path
from ccbm.data.tables import ANSWER_COLUMNS, CONCEPT_COLUMNS, LABEL_COLUMNS, PATH_COLUMNS, find_column
from ccbm.errors import ArgumentError, abbreviate, describe, listing

# A path, a dict or a DataFrame. Concepts may be a plain list too.
Concepts = Any
Answers = Any
_SUBJECT_COLUMNS = (*LABEL_COLUMNS, *PATH_COLUMNS)


def concepts_as_json(concepts: Concepts) -> dict[str | None, list[object]] | list[object]:
    """Return each class's phrases, or a plain list of them."""
    if hasattr(concepts, "to_frame") and all(map(is_path, concepts)):  # A Series, whose index may name the classes.
        concepts = concepts.to_frame("concept")
    if is_frame(concepts) and not isinstance(concepts, Mapping):
        concepts = _group_by_class(_with_index_as_classes(as_frame(concepts)))
    if hasattr(concepts, "items"):
        return {label_text(name, "concepts"): _list_phrases(own) for name, own in concepts.items()}
    return _list_phrases(concepts)


def answers_as_frame(answers: Answers, name: str) -> Any:
    """Return a DataFrame whose columns say what each answer is about. `name` is for messages."""
    import pandas

    if isinstance(answers, Mapping):
        return pandas.DataFrame(_list_answers(answers, name), columns=["class", "concept", "answer"])
    if not is_frame(answers):
        raise ArgumentError(
            f"{name} is a path, a DataFrame or a dict such as {{'Lemon': {{'yellow peel': True}}}}, "
            f"not {describe(answers)}."
        )
    return _with_index_as_classes(as_frame(answers))


def is_about_rows(answers: Answers, rows: int, classes: int) -> bool:
    """Say whether answers are a table with a row for each of so many `rows`, rather than for their `classes`."""
    if isinstance(answers, Mapping) or not is_frame(answers) or _find(as_frame(answers), CONCEPT_COLUMNS) is not None:
        return False
    return len(answers) == rows > classes or _find(answers_as_frame(answers, "answers"), _SUBJECT_COLUMNS) is None


def _find(frame: Any, names: Sequence[str]) -> int | None:
    return find_column(list(map(str, frame.columns)), names)


def _group_by_class(frame: Any) -> Any:
    """Return the phrases of a table by class, or as a list if it has no classes. A cell may hold several."""
    classes, phrases = _find(frame, LABEL_COLUMNS), 0 if frame.shape[1] == 1 else _find(frame, CONCEPT_COLUMNS)
    if phrases is None or phrases == classes or _find(frame, ANSWER_COLUMNS) is not None:
        raise ArgumentError(
            f"concepts must have the columns 'class' and 'concept', and has {listing(frame.columns)}. "
            "A table of yes and no holds answers: project.teach(table)"
        )
    column = frame.columns[phrases]
    frame = frame.explode(column).dropna(subset=[column])
    if classes is None:
        return frame[column].tolist()
    return frame.groupby(frame.columns[classes], sort=False, observed=True, dropna=False)[column].agg(list)


def _with_index_as_classes(frame: Any) -> Any:
    """Make a column of a table's index where that names its rows, as after `groupby` or `crosstab`."""
    if _find(frame, _SUBJECT_COLUMNS) is not None:
        return frame
    if find_column(list(map(str, frame.index.names)), _SUBJECT_COLUMNS) is not None:
        return frame.reset_index()
    return frame.reset_index(names="class") if frame.index.inferred_type in ("string", "categorical") else frame


def _list_phrases(phrases: Any) -> list[object]:
    if is_path(phrases) or isinstance(phrases, Mapping | bytes) or not isinstance(phrases, Iterable):
        raise ArgumentError(
            "concepts is a path, a DataFrame, a list of phrases or a dict such as {'Lemon': ['yellow peel']}. "
            f"In place of a list, it has {describe(phrases)}."
        )
    return sorted(phrases, key=str) if isinstance(phrases, set | frozenset) else list(phrases)


def _list_answers(answers: Mapping[Any, Any], name: str) -> Iterator[tuple[str | None, object, object]]:
    for key, value in answers.items():
        if isinstance(key, tuple) and len(key) == 2:
            key, value = key[0], {key[1]: value}
        elif is_path(value) or not isinstance(value, Iterable):
            raise ArgumentError(
                f"{name} maps (class, concept) to True or False, or a class to such a dict by concept, or to a list "
                f"of its concepts. It maps {abbreviate(key)} to {describe(value)}."
            )
        pairs = value.items() if hasattr(value, "items") else ((concept, True) for concept in value)
        yield from ((label_text(key, name), concept, answer) for concept, answer in pairs)
