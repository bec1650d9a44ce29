"""Hand a program's data, concepts and answers to the workflow as files, so that one set of readers judges all."""

import csv
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ccbm.api.aliases import Aliases
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.core.files import digest_bytes, optional_path
from ccbm.core.progress import track_progress
from ccbm.data.frames import as_frame, is_frame, label_text
from ccbm.data.in_memory import Data, Rows, as_image, as_image_file, is_path, read_inputs, read_splits, read_test_rows
from ccbm.data.options import ReadOptions
from ccbm.data.tables import CONCEPT_COLUMNS, LABEL_COLUMNS, PATH_COLUMNS, find_column
from ccbm.errors import ArgumentError, CcbmError, ImageError, abbreviate, describe, listing, stop_if_strict
from ccbm.store.copies import embedding_key, erase_unused_copies, save_embeddings, save_image
from ccbm.workflow.steps.concepts import ConceptSource
from ccbm.workflow.steps.new_data import NewData
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

# A path, a dict or a DataFrame, as `Staging` describes them. Concepts may be a plain list too.
Concepts = Any
Answers = Any
_SUBJECT_COLUMNS = (*LABEL_COLUMNS, *PATH_COLUMNS)


class Staging(ExitStack):
    """The files that stand for one call's arguments. Messages name the arguments in their place.

    Images and embeddings are copied into the project, which keeps those that a task takes.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._store = workspace, workspace.store
        self._aliases = self.enter_context(Aliases())
        self._copies: list[Path] = []
        self._folder: Path | None = None

    def __exit__(self, *details: Any) -> None:
        if self._copies:
            erase_unused_copies(self._store, self._copies)
        super().__exit__(*details)

    def data(self, data: Data, test: Data, strict: bool, options: ReadOptions) -> NewData:
        """Return the training data and any test data as files."""
        tested, left = None, options.copy()
        if not is_path(data):
            rows, tested = read_splits(data, "data", options)
            left |= {"image_column": None, "label_column": None, "split_column": None, "test_split": None}
            data = self._save_rows(rows, "data", strict, left)
        if test is not None and not is_path(test):
            tested = read_test_rows(test, "test", options | {"split_column": None, "test_split": None})
        if tested and not is_path(test):
            test = self._save_rows(tested, "test", strict, left)
        return NewData(Path(data), optional_path(test), strict=strict, options=left)

    def concept_source(
        self, concepts: Concepts, file: Concepts, llm: LanguageModel | None, exact: bool
    ) -> ConceptSource:
        """Return where concepts come from. `concepts` and `file` are two names of one argument."""
        if concepts is not None and file is not None:
            raise ArgumentError("concepts= and file= mean the same. Leave out one.")
        concepts = file if concepts is None else concepts
        is_file = concepts is None or is_path(concepts)
        return ConceptSource(optional_path(concepts) if is_file else self._write_concepts(concepts), llm, exact)

    def _write_concepts(self, concepts: Concepts) -> Path:
        if is_frame(concepts) and not isinstance(concepts, Mapping):
            frame = _with_index_as_classes(as_frame(concepts))
            if frame.shape[1] > 1 and not _has_column(frame, CONCEPT_COLUMNS):
                raise ArgumentError(
                    f"concepts has no column 'concept', only {listing(frame.columns)}. "
                    "A table with a column for each concept holds answers: project.teach(table)"
                )
            if frame.shape[1] > 1:
                column = frame.columns[find_column(list(map(str, frame.columns)), CONCEPT_COLUMNS)]
                return self._write_frame(frame.explode(column), "concepts")
            concepts = frame.iloc[:, 0].dropna().tolist()
        if hasattr(concepts, "items") and (isinstance(concepts, Mapping) or not all(map(is_path, concepts))):
            content: object = {label_text(name, "concepts"): _list_phrases(own) for name, own in concepts.items()}
        else:
            content = _list_phrases(concepts)
        (path := self._new_file("concepts", ".json")).write_text(json.dumps(content, default=lambda value: None))
        return path

    def answers(self, answers: Answers, about: Data, name: str) -> Path:
        """Return the file of answers: a dict, or a table, which may have a row for each of the images `about`."""
        if about is not None:
            if not is_frame(answers):
                raise ArgumentError(f"With about=, {name} is a DataFrame with a row an image, not {describe(answers)}.")
            return self._write_frame(self._with_paths(as_frame(answers), read_inputs(about, "about"), name), name)
        if is_path(answers):
            return Path(answers)
        if not isinstance(answers, Mapping):
            if not is_frame(answers):
                raise ArgumentError(
                    f"{name} is a path, a DataFrame or a dict such as {{'Lemon': {{'yellow peel': True}}}}, "
                    f"not {describe(answers)}."
                )
            return self._write_frame(_with_index_as_classes(as_frame(answers)), name)
        with (path := self._new_file(name, ".csv")).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("class", "concept", "answer"), *_list_answers(answers, name)])
        return path

    def _save_rows(self, rows: Rows, name: str, strict: bool, options: ReadOptions) -> Path:
        """Write rows as a file that reads well under `options`."""
        if rows.labels is None or not any(rows.labels):
            raise ArgumentError(
                f"{name} has no labels. Give arrays and lists as pairs, as in add_task((X, y), test=(X_test, y_test)), "
                "or give a table a column 'label'."
            )
        if len(labelled := [row for row, label in enumerate(rows.labels) if label]) < len(rows):
            log.warning("Passing over %d rows of %s without a label.", len(rows) - len(labelled), name)
            rows = rows.select(labelled)
        labels = [label for label in rows.labels or () if label]
        if rows.embeddings is None:
            header = options.get("image_column") or "path", options.get("label_column") or "label"
            saved = self._save_images(rows, name, strict)
            lines = (json.dumps({header[0]: str(path), header[1]: label}) for path, label in saved)
            if not (text := "\n".join(lines)):
                raise CcbmError(f"No image of {name} can be used.")
            (path := self._new_file(name, ".jsonl")).write_text(text)
            return path
        self._check_width(rows.embeddings.shape[1], name)
        self._copies.append(path := save_embeddings(self._store, rows.embeddings, labels))
        self._aliases.add(path, name)
        return path

    def _save_images(self, rows: Rows, name: str, strict: bool) -> Iterator[tuple[Path, str | None]]:
        with track_progress(self._workspace.on_progress, "Reading images", len(rows), "images", "") as advance:
            for position, given, label in zip(rows.positions, rows.images, rows.labels or (), strict=True):
                try:
                    if isinstance(image := as_image(given), str | os.PathLike):
                        yield Path(image).absolute(), label
                    else:
                        self._copies.append(path := save_image(self._store, as_image_file(image)))
                        self._aliases.add(path, f"{name}#{position}")
                        yield path, label
                except ImageError as error:
                    stop_if_strict(strict, f"Row {position} of {name}", str(error))
                    log.warning("Skipped row %d of %s: %s.", position, name, error)
                advance()

    def _check_width(self, width: int, name: str) -> None:
        settings = self._store.settings
        if settings.backbone:
            raise ArgumentError(f"This project needs the features of {settings.backbone} too. Give {name} as images.")
        if width != (expected := self._workspace.embedders.texts(["a photo"]).shape[1]):
            raise ArgumentError(
                f"{name} has {width} numbers a row, but the embeddings of {settings.encoder} have {expected}. "
                "Give them as that model does, or as ccbm.embed(images) does, or name your model with encoder=."
            )

    def _with_paths(self, frame: Any, rows: Rows, name: str) -> Any:
        """Give each row of answers the place that its image has in the project, where it is known by its content."""
        if len(frame) != len(rows):
            raise ArgumentError(f"{name} has {len(frame)} rows, and about has {len(rows)}. Give one row an image.")
        places: dict[str | None, str] = {
            e.key: e.location for task in self._store.tasks() for e in self._store.examples(task).all
        }
        keys = map(_image_key, rows.images) if rows.embeddings is None else map(embedding_key, rows.embeddings)
        paths = [places.get(key) for key in keys]
        if None in paths:
            raise ArgumentError(f"The project lacks row {paths.index(None)} of about. Give it as add_task got it.")
        return frame.assign(path=paths)

    def _write_frame(self, frame: Any, name: str) -> Path:
        frame.to_csv(path := self._new_file(name, ".csv"), index=False)
        return path

    def _new_file(self, name: str, suffix: str) -> Path:
        self._folder = self._folder or Path(self.enter_context(tempfile.TemporaryDirectory())).resolve()
        self._aliases.add(path := self._folder / (name + suffix), name)
        return path


def _has_column(frame: Any, names: Sequence[str]) -> bool:
    return find_column(list(map(str, frame.columns)), names) is not None


def has_subjects(table: Any) -> bool:
    """Say whether a table of answers names the class or the photo that each row is about, in a column or its index."""
    return _has_column(_with_index_as_classes(as_frame(table)), _SUBJECT_COLUMNS)


def _with_index_as_classes(frame: Any) -> Any:
    """Make a column of a table's index where that names its rows, as after `groupby` or `crosstab`."""
    if _has_column(frame, _SUBJECT_COLUMNS):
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


def _image_key(image: object) -> str | None:
    try:
        return digest_bytes(as_image_file(image))
    except ImageError:
        return None
