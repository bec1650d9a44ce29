"""`ConceptClassifier`: the concept model as a scikit-learn estimator."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from ccbm.cbm.strategies import strategy_named
from ccbm.conceptbank.given import is_about_rows
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.core.arguments import Answers, Concepts, checked
from ccbm.core.arrays import Floats
from ccbm.core.files import PathLike
from ccbm.core.progress import ProgressBars, public_call
from ccbm.data.in_memory import Data, is_matrix, label_text, read_inputs
from ccbm.embedding.encoders import SentenceEncoder, current_revision, open_encoder
from ccbm.errors import ArgumentError, NothingNewError, describe, listing
from ccbm.project import Project
from ccbm.serve.predictions import Predictions, name_concepts
from ccbm.serve.reasoning import Overrides
from ccbm.settings import DEFAULT_ENCODER, LearningSettings, Settings, without_retired
from ccbm.store.snapshot import Snapshot
from ccbm.store.store import Store
from ccbm.workflow.diff import ClassConcepts, read_class_concepts
from ccbm.workflow.hiding import Sharing, shows_photos
from ccbm.workflow.rewriting import rewriting

log = logging.getLogger(__name__)

_DEFAULTS = LearningSettings()


class ConceptClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that gives named concepts as its reasons, and learns new classes without the old rows.

    It runs a project's own steps, in a folder that lasts only as long as each fit, and learns from all its rows.
    X is either N x D embeddings, exactly as `encoder` gives them, or N images in any form that `ccbm.embed` takes.

    Args:
        concepts: A dict of each class's phrases, a list of phrases, a DataFrame, a file or a `LanguageModel`.
            Without any, they come from the built-in vocabulary.
        encoder: The image and text model, by hub id or folder.
        strategy: The learner.
        concepts_per_class: The most concepts that a class may use.
        exact: Use the concepts as they are, without filtering them.
        settings: Any other settings, as `Project.configure` takes them.
        random_state: The learner's seed.

    Attributes:
        classes_: The labels so far, sorted. The columns of `predict_proba` follow them.
        n_tasks_: The number of tasks learned.

    Example:
        ```python
        model = ConceptClassifier({"lemon": ["yellow peel"], "lime": ["green peel"]}).fit(X, y)
        model.explain(X_test)[0].concepts
        ```
    """

    def __init__(
        self,
        concepts: Concepts = None,
        *,
        encoder: str = DEFAULT_ENCODER,
        strategy: str = _DEFAULTS.strategy,
        concepts_per_class: int = _DEFAULTS.concepts_per_class,
        exact: bool = False,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = _DEFAULTS.seed,
    ) -> None:
        self.concepts = concepts
        self.encoder = encoder
        self.strategy = strategy
        self.concepts_per_class = concepts_per_class
        self.exact = exact
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __getstate__(self) -> dict[str, Any]:
        """Make a pickle, in which each row that was learned is hidden among five."""
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__() and self._snapshot.shows_photos:
            state["_snapshot"] = _hide_photos(self._snapshot)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle. One of an earlier release may hold settings that are gone, and must still learn."""
        super().__setstate__(state)
        if isinstance(self.settings, Mapping):
            self.settings = without_retired(self.settings)

    def fit(self, X: Data, y: Any, answers: Answers = None) -> Self:
        """Learn from the start, as one task.

        Args:
            X: N embeddings or images.
            y: Their labels.
            answers: Which concepts the classes really have, in a form that `Project.teach` takes. Or a DataFrame with
                a row for each row of X, and a column a concept.

        Returns:
            The estimator itself.

        Raises:
            CcbmError: The data, the concepts or a parameter cannot be used.
        """
        return self._learn(X, y, answers, first=True)

    def partial_fit(self, X: Data, y: Any, classes: Any = None, answers: Answers = None) -> Self:
        """Learn one more task: new classes, more rows of known ones, or both. No earlier row is needed.

        Args:
            X: N embeddings or images.
            y: Their labels.
            classes: All labels that may come. They need not be given.
            answers: As for `fit`.

        Returns:
            The estimator itself.

        Raises:
            CcbmError: The data cannot be used, or y has a label that `classes` lacks. The model then stays as it was.
        """
        outside = [] if classes is None else list(np.setdiff1d(y, classes))
        if outside:
            raise ArgumentError(f"y has {listing(outside)}, which classes= lacks. Leave out classes=.")
        return self._learn(X, y, answers, first=not self.__sklearn_is_fitted__())

    def predict(self, X: Data) -> NDArray[Any]:
        """Label each row.

        Args:
            X: N embeddings or images.

        Returns:
            N labels.

        Raises:
            CcbmError: X is not what the model takes.
        """
        columns = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[columns]
        return labels

    def predict_proba(self, X: Data) -> Floats:
        """Give each class's calibrated probability.

        Args:
            X: N embeddings or images.

        Returns:
            N x C probabilities, along `classes_`.

        Raises:
            CcbmError: X is not what the model takes.
        """
        probabilities = self._compute(X, "probabilities")[:, self._class_ids].astype(np.float64)
        normalised: Floats = probabilities / probabilities.sum(axis=1, keepdims=True)
        return normalised

    def transform(self, X: Data) -> Floats:
        """Score each concept. The labels also depend on unnamed evidence.

        Args:
            X: N embeddings or images.

        Returns:
            N x K scores, along `get_feature_names_out()`.

        Raises:
            CcbmError: X is not what the model takes.
        """
        return self._compute(X, "concept_scores")

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Name the columns of `transform`.

        Args:
            input_features: Ignored, as scikit-learn allows.

        Returns:
            The K concepts' phrases.
        """
        check_is_fitted(self)
        return np.array(name_concepts(self._model.metadata), object)

    @checked
    def explain(
        self, X: Data, y: Any = None, *, top: int = 5, overrides: Overrides | None = None, versus: Any = False
    ) -> Predictions:
        """Label each row, and give the reasons.

        Args:
            X: N embeddings or images.
            y: Their true labels, to show beside the model's.
            top: The most reasons for each label.
            overrides: Scores to give some concepts, as for `Predictor.predict`.
            versus: A label to contrast each with, or True for the runner-up.

        Returns:
            One prediction a row.

        Raises:
            CcbmError: X is not what the model takes, or a concept or a label is unknown.
        """
        check_is_fitted(self)
        rival = versus if isinstance(versus, bool) else label_text(versus, "versus") or False
        inputs = self._read(X, reset=False)
        return self._model.predict_all(inputs if y is None else (inputs, y), top, overrides, rival, ProgressBars())

    def class_concepts(self, label: Any) -> ClassConcepts:
        """Return the concepts by which the model knows a class.

        Args:
            label: The class's label.

        Returns:
            The concepts with their weights.

        Raises:
            CcbmError: The model has no such class.
        """
        check_is_fitted(self)
        return read_class_concepts(self._model.metadata, label_text(label, "label") or "")

    @checked
    def to_project(self, path: PathLike) -> Project:
        """Write what was learned as a new project, which can be edited, exported, served and given more tasks.

        Args:
            path: The project's folder.

        Returns:
            The project.

        Raises:
            CcbmError: The folder is in use.
        """
        check_is_fitted(self)
        Store.create(Path(path), Settings())  # Refuses a folder that is in use.
        self._snapshot.restore(Path(path))
        return Project(path)

    def _learn(self, X: Data, y: Any, answers: Answers, first: bool) -> Self:
        if y is None:
            raise ArgumentError("ConceptClassifier requires y to be passed, but the target y is None.")
        inputs = self._read(X, reset=first)
        with _as_argument_error():
            y = column_or_1d(y, warn=True)
            check_consistent_length(inputs, y)
            check_classification_targets(y)
            classes = unique_labels(y) if first else unique_labels(self.classes_, y)
        with tempfile.TemporaryDirectory() as folder:
            if not first:
                self._snapshot.restore(Path(folder))
            project = Project.open_or_create(folder, encoder=str(self.encoder), **self._list_settings())
            _pin_models(project._store)
            self._add_and_train(project, inputs, y, answers)
            self._keep(project, classes, 0 if first else self._snapshot.hidden_tasks)
        return self

    def _list_settings(self) -> dict[str, Any]:
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        own = {
            "strategy": self.strategy,
            "concepts_per_class": self.concepts_per_class,
            "seed": seed,
            "hold_out": False,
        }
        settings = self.settings or {}
        if not isinstance(settings, Mapping):
            raise ArgumentError(f"settings must be a dict such as {{'unnamed': False}}, not {describe(settings)}.")
        taken = [name for name in settings if name in (*own, "learning", "encoder", "backbone")]
        if taken:
            raise ArgumentError(f"settings must not hold {taken[0]!r}, which the estimator's own parameters decide.")
        return own | dict(settings)

    def _add_and_train(self, project: Project, inputs: Data, y: Any, answers: Answers) -> None:
        try:
            project.add_task((inputs, y), strict=True, spellings="apart")
        except NothingNewError:
            log.warning("The model has learned all of these rows before.")
        if answers is not None:
            project.teach(answers, about=inputs if is_about_rows(answers, len(y), len(np.unique(y))) else None)
        if any(status.bank == "missing" for status in project.status()):
            source = {"llm" if isinstance(self.concepts, LanguageModel) else "concepts": self.concepts}
            project.build_concepts(exact=self.exact, **source)
        for status in project.status():
            if status.model == "missing":
                project.train_task(status.task, strategy=self.strategy)

    def _keep(self, project: Project, classes: NDArray[Any], hidden_tasks: int) -> None:
        """Take over a project's state. Its rows' embeddings stay only for a strategy that cannot do without them."""
        store = project._store
        history = project._history()
        class_ids = [history.catalogue.id_of(label_text(label) or "") for label in classes.tolist()]
        if len(set(class_ids)) < len(class_ids):
            alike = [
                label
                for label, class_id in zip(classes.tolist(), class_ids, strict=True)
                if class_ids.count(class_id) > 1
            ]
            raise ArgumentError(f"The labels {listing(map(repr, alike))} name one class. Spell them alike.")
        relearns = not strategy_named(self.strategy, store.settings).changes_classes
        model = project._live_model(None)
        snapshot = Snapshot.take(store, relearns)
        self._snapshot = replace(snapshot, hidden_tasks=hidden_tasks, shows_photos=shows_photos(history, hidden_tasks))
        self._model = model
        self._class_ids = class_ids
        self.classes_ = classes
        self.n_tasks_ = len(history)

    def _read(self, X: Data, reset: bool) -> Data:
        """Return X as a list of images, or as an array of embeddings."""
        rows = None if is_matrix(X) else read_inputs(X, "X")
        if rows is None or rows.embeddings is not None:
            with _as_argument_error():
                return validate_data(self, rows.embeddings if rows else X, reset=reset, dtype=[np.float32, np.float16])
        if reset:
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        return list(rows.images)

    @public_call()
    def _compute(self, X: Data, output: str) -> Floats:
        check_is_fitted(self)
        inputs = self._read(X, reset=False)
        if isinstance(inputs, list):
            inputs = self._model.embedder.embed_all(inputs, "X", ProgressBars())
        return self._model.compute(inputs, output)


@contextmanager
def _as_argument_error() -> Iterator[None]:
    """Make scikit-learn's complaints a `CcbmError` too."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ArgumentError(str(error)) from error


def _hide_photos(snapshot: Snapshot) -> Snapshot:
    """Blur the means that a few rows have changed. That costs later tasks a little, so only a pickle has it."""
    with tempfile.TemporaryDirectory() as folder:
        snapshot.restore(Path(folder))
        workspace = Project(folder)._workspace()
        with rewriting(workspace) as rewrite:
            rewrite.run(Sharing(snapshot.hidden_tasks))
            rewrite.commit()
        return replace(Snapshot.take(workspace.store, with_embeddings=True), hidden_tasks=len(workspace.history))


def _pin_models(store: Store) -> None:
    """Spare a new project its question to the model hub. A model that an earlier task used keeps its revision."""
    models = {store.settings.encoder: open_encoder, store.settings.concepts.sentence_model: SentenceEncoder}
    for name in models.keys() - store.revisions().keys():
        store.pin(name, current_revision(models[name], name))
