"""Hand a program's data, concepts and answers to the workflow as files, so that one set of readers judges all."""

import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ccbm.api.aliases import Aliases
from ccbm.api.concept_forms import Answers, Concepts, answers_as_frame, concepts_as_json
from ccbm.conceptbank.answers.file import AnswersFile
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.conceptbank.sources.vocabulary import reference_phrases
from ccbm.core.files import digest_bytes, optional_path
from ccbm.core.progress import track_progress
from ccbm.data.frames import as_frame, is_frame
from ccbm.data.in_memory import Data, Rows, as_image, as_image_file, is_path, read_inputs, read_splits, read_test_rows
from ccbm.data.options import ReadOptions
from ccbm.errors import ArgumentError, CcbmError, ImageError, describe, stop_if_strict
from ccbm.store.copies import embedding_key, erase_unused_copies, protect_images, save_embeddings, save_image
from ccbm.workflow.steps.concepts import ConceptSource
from ccbm.workflow.steps.new_data import NewData
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


class Staging(ExitStack):
    """The files that stand for one call's arguments. Messages name the arguments in their place.

    Images and embeddings are copied into the project, which keeps those that a task takes, without metadata.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._store = workspace, workspace.store
        self._aliases = self.enter_context(Aliases())
        self._copies: list[Path] = []
        self._with_metadata: list[Path] = []
        self.callback(protect_images, self._with_metadata)
        self._folder: Path | None = None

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
        if concepts is None or is_path(concepts):
            return ConceptSource(optional_path(concepts), llm, exact)
        # What JSON cannot hold becomes null, which the reader refuses as no phrase.
        content = json.dumps(concepts_as_json(concepts), default=lambda value: None)
        (path := self._new_file("concepts", ".json")).write_text(content)
        return ConceptSource(path, llm, exact)

    def answers(self, answers: Answers, about: Data, name: str, all_yes: bool) -> AnswersFile:
        """Return the file of answers. With `about`, they are a table with a row for each of those images."""
        if about is None and is_path(answers):
            return AnswersFile(Path(answers), all_yes)
        if about is None:
            frame = answers_as_frame(answers, name)
        elif is_frame(answers):
            frame = self._with_paths(as_frame(answers), read_inputs(about, "about"), name)
        else:
            raise ArgumentError(f"With about=, {name} is a DataFrame with a row an image, not {describe(answers)}.")
        frame.to_csv(path := self._new_file(name, ".csv"), index=False)
        return AnswersFile(path, all_yes)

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
        self._keep_copy(path := save_embeddings(self._store, rows.embeddings, labels), name)
        return path

    def _save_images(self, rows: Rows, name: str, strict: bool) -> Iterator[tuple[Path, str | None]]:
        with track_progress(self._workspace.on_progress, "Reading images", len(rows), "images", "") as advance:
            for position, given, label in zip(rows.positions, rows.images, rows.labels or (), strict=True):
                try:
                    if isinstance(image := as_image(given), str | os.PathLike):
                        yield Path(image).absolute(), label
                    else:
                        self._keep_copy(path := save_image(self._store, as_image_file(image)), f"{name}#{position}")
                        self._with_metadata += [path] if isinstance(image, bytes) else []
                        yield path, label
                except ImageError as error:
                    stop_if_strict(strict, f"Row {position} of {name}", str(error))
                    log.warning("Skipped row %d of %s: %s.", position, name, error)
                advance()

    def _keep_copy(self, path: Path, alias: str) -> None:
        if not self._copies:
            self.callback(erase_unused_copies, self._store, self._copies)
        self._copies.append(path)
        self._aliases.add(path, alias)

    def _check_width(self, width: int, name: str) -> None:
        settings = self._store.settings
        if settings.backbone:
            raise ArgumentError(f"This project needs the features of {settings.backbone} too. Give {name} as images.")
        if width != (expected := self._workspace.embedders.texts(reference_phrases()[:1]).shape[1]):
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

    def _new_file(self, name: str, suffix: str) -> Path:
        self._folder = self._folder or Path(self.enter_context(tempfile.TemporaryDirectory())).resolve()
        self._aliases.add(path := self._folder / (name + suffix), name)
        return path


def _image_key(image: object) -> str | None:
    try:
        return digest_bytes(as_image_file(image))
    except ImageError:
        return None
