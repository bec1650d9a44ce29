"""The methods of `Project` that learn, use, judge and export its concept models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from ccbm.api.base import ProjectBase
from ccbm.api.concept_forms import Answers
from ccbm.api.staging import Staging
from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.core.arguments import check_arguments
from ccbm.core.files import PathLike, optional_path
from ccbm.data.in_memory import Data
from ccbm.onnx_io.contract import Precision
from ccbm.store.layout import Item
from ccbm.workflow.cbm.audit import Audit, audit
from ccbm.workflow.cbm.class_concepts import ClassConcepts, read_class_concepts
from ccbm.workflow.cbm.diff import Comparison, compare_tasks, draw_class
from ccbm.workflow.cbm.own_export import choose_export
from ccbm.workflow.cbm.train import TrainingSummary, train, train_task
from ccbm.workflow.steps.exports import export_state
from ccbm.workflow.steps.status import State, evaluation_of, require_model
from ccbm.workflow.writing import writing

if TYPE_CHECKING:  # These bring in onnx, onnxruntime or matplotlib, which few commands need.
    from matplotlib.figure import Figure

    from ccbm.workflow.cbm.predict import LiveModel


@check_arguments
class ModelMethods(ProjectBase):
    _live: "tuple[object, LiveModel] | None" = None

    def train_task(
        self, task: int, *, strategy: str | None = None, concepts_per_class: int | None = None
    ) -> TrainingSummary:
        """Learn a task on top of the one before, whose images are not needed. Later tasks keep both arguments."""
        with self._writing() as workspace:
            return train_task(workspace, task, strategy, concepts_per_class)

    def train(self, *, strategy: str | None = None, concepts_per_class: int | None = None) -> list[TrainingSummary]:
        """Learn every task that is new or stale. Another strategy than before learns all tasks again."""
        with self._writing() as workspace:
            return train(workspace, strategy, concepts_per_class)

    def predict(
        self,
        data: Data,
        task: int | None = None,
        *,
        top: int = 5,
        overrides: Mapping[str, float | str] | None = None,
        versus: bool | str = False,
    ) -> Any:
        """Label images or embeddings with a task's model, by default the latest, and give `top` reasons each.

        One image or embedding gives a `Prediction`. Any other data that `add_task` takes, with or without labels,
        gives `Predictions`. `overrides` and `versus` are as for `Predictor.predict`. The project keeps nothing of it.
        """
        return self._live_model(task).predict(data, top, overrides, versus, self._on_progress)

    def class_concepts(self, class_name: str, task: int | None = None) -> ClassConcepts:
        """Return the concepts and weights of a class in a task's model, by default the latest."""
        return read_class_concepts(self._live_model(task).metadata, class_name)

    def _live_model(self, task: int | None) -> "LiveModel":
        from ccbm.workflow.cbm.predict import LiveModel

        workspace = self._workspace()
        task, record = require_model(workspace.store, task)
        made_from = record, workspace.store.settings
        if self._live is None or self._live[0] != made_from:
            self._live = made_from, LiveModel.of_task(workspace, task)
        return self._live[1]

    def evaluate(self, task: int | None = None, *, data: Data = None) -> Evaluation:
        """Return accuracy and forgetting as of a task, by default the latest learned.

        They are measured on the held-out images, or on other labelled `data`, of which the project keeps nothing.
        """
        if data is None:
            return evaluation_of(self._store, require_model(self._store, task)[1])
        from ccbm.workflow.cbm.predict import evaluate_on

        return evaluate_on(self._workspace(), self._live_model(task), data)

    def audit(
        self,
        task: int | None = None,
        *,
        quick: bool = False,
        truth: Answers = None,
        about: Data = None,
        all_yes: bool = False,
    ) -> Audit:
        """Measure how far the reasons can be trusted. `quick` leaves out the baselines that need training.

        `truth` are answers to judge them by, as `teach` takes them, with or without `about` and `all_yes`.
        """
        with Staging(workspace := self._workspace()) as staging:
            return audit(
                workspace, task, quick, None if truth is None else staging.answers(truth, about, "truth", all_yes)
            )

    def diff(self, first: int, second: int) -> Comparison:
        """Say what changed from one task's model to another's."""
        return compare_tasks(self._store, first, second)

    @overload
    def sankey(self, class_name: str, path: PathLike, tasks: Sequence[int] | None = None, *, top: int = 10) -> Path: ...
    @overload
    def sankey(
        self, class_name: str, path: None = None, tasks: Sequence[int] | None = None, *, top: int = 10
    ) -> "Figure": ...
    def sankey(
        self, class_name: str, path: PathLike | None = None, tasks: Sequence[int] | None = None, *, top: int = 10
    ) -> "Path | Figure":
        """Draw a class's concept weights after each of `tasks`, by default its own task and the next.

        Return the matplotlib figure, or the `path` if it is written to one.
        """
        numbers = None if tasks is None else list(map(int, tasks))
        figure = draw_class(self._store, class_name, numbers, optional_path(path), top)
        return figure if path is None else Path(path)

    def export(
        self,
        path: PathLike,
        task: int | None = None,
        *,
        head_only: bool = False,
        top: int = 10,
        precision: Precision = "fp32",
        probe: PathLike | None = None,
    ) -> Path:
        """Write a task's ONNX model, whose outputs hold `top` concepts, and return its path.

        A lower `precision` must agree with fp32 on the project's images, or on those of `probe`.
        The project's own `model.onnx` is written again after every later change, in the same form.
        """
        from ccbm.workflow.cbm.export import ExportOptions, export

        options = ExportOptions(head_only, top, precision, optional_path(probe))
        if Path(path).parent.resolve() / Path(path).name != self._store.path(Item.EXPORT):
            return export(self._workspace(), Path(path), task, options)
        with writing(self._workspace()) as workspace:
            choose_export(workspace, task, options)
        return Path(path)

    def export_state(self) -> State:
        """Say whether the project's own `model.onnx` is "missing", "ready" or, as after a kill, "stale"."""
        return export_state(self._workspace().store)

    def card(
        self, path: PathLike | None = None, task: int | None = None, *, truth: Answers = None, all_yes: bool = False
    ) -> str:
        """Return a task's model card, in the Hugging Face hub's form, and write it to any `path`.

        `truth` are answers by which the card says how often the reasons are true. `all_yes` is as for `teach`.
        """
        from ccbm.workflow.cbm.card import write_card

        with Staging(workspace := self._workspace()) as staging:
            truth_file = None if truth is None else staging.answers(truth, None, "truth", all_yes)
            return write_card(workspace, optional_path(path), task, truth_file)
