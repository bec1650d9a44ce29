"""`Project`: the Python face of the workflow. The command line goes through it too."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.conceptbank.answers.file import write_questions
from ccbm.conceptbank.bank import Bank, Concept
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.controller_api import Controller
from ccbm.core.cluster import Cluster
from ccbm.core.files import PathLike, optional_path
from ccbm.core.progress import OnProgress, silent
from ccbm.data.options import ReadOptions
from ccbm.embedding.encoders import canonical_name
from ccbm.errors import CcbmError, listing
from ccbm.labels_api import Labels
from ccbm.onnx_io.contract import Precision
from ccbm.settings import DEFAULT_ENCODER, Settings
from ccbm.store.layout import is_project
from ccbm.store.migrations import writing
from ccbm.store.rollbacks import rollbacks
from ccbm.store.store import Store
from ccbm.workflow.cbm.audit import Audit, audit
from ccbm.workflow.cbm.classes import ClassStatus, change_classes, list_classes
from ccbm.workflow.cbm.diff import Comparison, compare_tasks, draw_class
from ccbm.workflow.cbm.edit import EditSummary, add_concept, ban_concept
from ccbm.workflow.cbm.named_classes import add_classes
from ccbm.workflow.cbm.questions import Question, choose_questions
from ccbm.workflow.cbm.teach import TeachingSummary, teach_answers, teach_by_model, teach_file
from ccbm.workflow.cbm.train import TrainingSummary, train, train_task
from ccbm.workflow.run import RunSummary as RunSummary  # Released under this module's name.
from ccbm.workflow.run import run
from ccbm.workflow.steps.cache import CacheSummary, build_cache
from ccbm.workflow.steps.concepts import ConceptSource, build_banks, require_bank
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.new_data import NewData
from ccbm.workflow.steps.ownership import list_concepts
from ccbm.workflow.steps.status import TaskStatus, evaluation_of, require_model, task_statuses
from ccbm.workflow.steps.tasks import add_tasks, remove_task
from ccbm.workflow.steps.workspace import Workspace

if TYPE_CHECKING:
    from ccbm.workflow.purge import Purge
    from ccbm.workflow.rollback import Redo, Rollback

log = logging.getLogger(__name__)


class Project:
    """A project folder. Tasks count from 1. Mistakes raise `CcbmError`, and notices go to the `ccbm` logger.

    >>> project = Project.create("shop")
    >>> task = project.add_task("photos/march")
    >>> project.build_concepts(task)
    >>> project.train_task(task)
    >>> project.export("shop.onnx")
    """

    def __init__(self, path: PathLike = ".", *, on_progress: OnProgress = silent) -> None:
        """Open an existing project."""
        self._store = Store(Path(path))
        self._embedders, self._on_progress = Embedders(self._store, on_progress), on_progress

    def _workspace(self) -> Workspace:
        return Workspace(self._store, self._embedders, self._on_progress)

    @classmethod
    def create(
        cls,
        path: PathLike = ".",
        *,
        encoder: str | None = None,
        backbone: str | None = None,
        on_progress: OnProgress = silent,
    ) -> "Project":
        """Start a project. `backbone` is a timm model that takes the encoder's place at prediction time."""
        Store.create(Path(path), _settings(encoder, backbone))
        return cls(path, on_progress=on_progress)

    @classmethod
    def open_or_create(
        cls,
        path: PathLike = ".",
        *,
        encoder: str | None = None,
        backbone: str | None = None,
        on_progress: OnProgress = silent,
    ) -> "Project":
        """Open the project at `path`, or start one. An existing project must have any models that are named."""
        if not is_project(Path(path)):
            return cls.create(path, encoder=encoder, backbone=backbone, on_progress=on_progress)
        project, requested = cls(path, on_progress=on_progress), _settings(encoder, backbone)
        if (encoder and requested.encoder != project.encoder) or (backbone and requested.backbone != project.backbone):
            raise CcbmError(
                f"{project.path} has the encoder {project.encoder} and the backbone {project.backbone or '(none)'}. "
                "For others, start a new project with --project DIR."
            )
        return project

    @property
    def path(self) -> Path:
        return self._store.root

    @property
    def encoder(self) -> str:
        return self._store.settings.encoder

    @property
    def backbone(self) -> str | None:
        return self._store.settings.backbone

    @property
    def controller(self) -> Controller:
        """The same tasks, learned by a whole network."""
        return Controller(self._workspace)

    @property
    def labels(self) -> Labels:
        """The training labels that look wrong, and the photos that are worth labelling."""
        return Labels(self._workspace)

    def status(self) -> list[TaskStatus]:
        """Say where each task stands."""
        return task_statuses(self._store)

    def undone_tasks(self) -> list[int]:
        """List the numbers of the tasks that rollbacks have set aside, the latest rollback's first."""
        return [task for undone in rollbacks(self._store) for task in undone.tasks]

    def add_task(
        self, data: PathLike, test: PathLike | None = None, *, strict: bool = False, **options: Unpack[ReadOptions]
    ) -> int:
        """Add the new classes and photos in class folders, a list, Parquet files or an `.npz` file as the next task.

        With `strict`, an image that cannot be used is an error, where it would otherwise be skipped.
        """
        return self.add_tasks(data, test, strict=strict, **options)[-1]

    def add_tasks(
        self,
        data: PathLike,
        test: PathLike | None = None,
        *,
        first: int | None = None,
        increment: int | None = None,
        seed: int | None = None,
        strict: bool = False,
        **options: Unpack[ReadOptions],
    ) -> list[int]:
        """Cut the data into tasks: `first` classes, then `increment` at a time, shuffled if there is a `seed`."""
        with writing(self._store):
            added = add_tasks(
                self._store, NewData(Path(data), optional_path(test), first, increment, seed, strict, options)
            )
        if not (added.new or added.revised):
            home = f"all belong to task {listing(added.existing)}" if added.existing else "all are purged"
            raise CcbmError(f"{data} has no new class and no new photo: {home}. See: cc status")
        return added.new or sorted(added.revised)

    def remove_task(self, task: int) -> None:
        """Take back the last task, if it is not yet learned. Its photos are not touched."""
        with writing(self._store):
            remove_task(self._store, task)

    def roll_back(self, task: int) -> "Rollback":
        """Make a learned task the last again. The later ones move to the folder `undone`, until a `redo`."""
        from ccbm.workflow.rollback import roll_back

        with writing(self._store):
            return roll_back(self._workspace(), task)

    def redo(self) -> "Redo":
        """Take back the last rollback: its tasks, their edits and the project's export return."""
        from ccbm.workflow.rollback import redo

        with writing(self._store):
            return redo(self._workspace())

    def purge(
        self,
        task: int,
        *,
        undone: bool = False,
        confirm: Callable[[], bool] | None = None,
        inbox: PathLike | None = None,
    ) -> "Purge":
        """Remove every trace of a task's single images, and say what remains. Its photos are not touched.

        `undone` means the rolled-back task of that number, where the project has another. If the project would lose
        more than the photos, a warning says so first, and `confirm` may still stop the purge.
        `inbox` is a server's inbox to purge too, beside those that the project knows.
        """
        from ccbm.workflow.purge import purge

        with writing(self._store):
            return purge(self._store, task, undone, confirm, optional_path(inbox))

    def list_classes(self) -> list[ClassStatus]:
        """List every class with its id and state."""
        return list_classes(self._store)

    def add_classes(
        self,
        names: Sequence[str],
        *,
        file: PathLike | None = None,
        llm: LanguageModel | None = None,
        exact: bool = False,
    ) -> int:
        """Learn classes from their names and concepts alone, as a new task. Photos of them may come later."""
        with writing(self._store):
            return add_classes(self._workspace(), names, ConceptSource(optional_path(file), llm, exact))

    def rename_class(self, name: str, new_name: str) -> int:
        """Rename a class. Like every change to classes, this needs no photo, and returns the task that it makes."""
        return self._change_classes("rename", [name], new_name)

    def merge_classes(self, names: Sequence[str], into: str) -> int:
        """Make one class of several. `into` is a known class or a new name."""
        return self._change_classes("merge", names, into)

    def retire_classes(self, names: Sequence[str]) -> int:
        """Never give these labels again, until they are restored."""
        return self._change_classes("retire", names)

    def restore_classes(self, names: Sequence[str]) -> int:
        """Bring retired classes back."""
        return self._change_classes("restore", names)

    def _change_classes(self, action: str, names: Sequence[str], name: str | None = None) -> int:
        with writing(self._store):
            return change_classes(self._workspace(), action, names, name)

    def build_concepts(
        self,
        task: int | None = None,
        *,
        file: PathLike | None = None,
        llm: LanguageModel | None = None,
        exact: bool = False,
    ) -> dict[int, Bank]:
        """Build the bank of one task, or of every task that has none, and return the banks by task.

        The concepts come from `file`, from `llm`, or with neither from the built-in vocabulary.
        """
        with writing(self._store):
            return build_banks(self._workspace(), task, ConceptSource(optional_path(file), llm, exact))

    def concepts(self, task: int) -> Bank:
        """Return a task's bank, with its `kept` and `dropped` concepts."""
        return require_bank(self._store, task)

    def list_concepts(self, task: int | None = None) -> list[tuple[int, Concept]]:
        """List each concept with its task, and with the owners that later tasks and edits have left it."""
        return list_concepts(self._store, task)

    def ban_concept(self, concept: str, class_name: str | None = None) -> EditSummary:
        """Take a concept from one class or from all, in the latest model and every later one."""
        with writing(self._store):
            return ban_concept(self._workspace(), concept, class_name)

    def add_concept(self, concept: str, class_name: str) -> EditSummary:
        """Make a class use a concept, in the latest model and every later one. This also lifts a ban for it."""
        with writing(self._store):
            return add_concept(self._workspace(), concept, class_name)

    def teach(
        self,
        answers: PathLike | Mapping[tuple[str, str], bool] | None = None,
        *,
        llm: LanguageModel | None = None,
        per_class: int = 5,
    ) -> TeachingSummary:
        """Store answers about classes or photos. If every task is learned, they are learned now, as a new task.

        `answers` is a file, or maps (class, concept) to True or False. In its place an `llm` with `show_photos` may
        answer `per_class` open questions.
        """
        with writing(self._store):
            if llm and answers is None:
                return teach_by_model(self._workspace(), llm, per_class)
            if llm or answers is None:
                raise CcbmError(
                    "Answers come from a file or from a vision model. Give FILE, or --llm with --show-photos."
                )
            if isinstance(answers, Mapping):
                return teach_answers(self._workspace(), answers)
            return teach_file(self._workspace(), Path(answers))

    def questions(self, per_class: int = 5, *, file: PathLike | None = None) -> list[Question]:
        """Choose the open questions that help most. `file` gets them as a CSV to fill in and give to `teach`."""
        questions = choose_questions(self._workspace(), per_class)
        if file is not None:
            write_questions(Path(file), questions)
        return questions

    def build_cache(self, task: int | None = None, *, strict: bool = False, cluster: str | None = None) -> CacheSummary:
        """Precompute embeddings and activations, as other steps do when they need to. `cluster` is Dask's address."""
        workers = None if cluster is None else Cluster(cluster)
        with writing(self._store):
            return build_cache(self._workspace(), task, strict, workers)

    def train_task(
        self, task: int, *, strategy: str | None = None, concepts_per_class: int | None = None
    ) -> TrainingSummary:
        """Learn a task on top of the one before, whose images are not needed."""
        with writing(self._store):
            return train_task(self._workspace(), task, strategy, concepts_per_class)

    def train(self, *, strategy: str | None = None, concepts_per_class: int | None = None) -> list[TrainingSummary]:
        """Learn every task that is new or stale. Another strategy than before learns all tasks again."""
        with writing(self._store):
            return train(self._workspace(), strategy, concepts_per_class)

    def evaluate(self, task: int | None = None) -> Evaluation:
        """Return accuracy and forgetting as of a task, by default the latest learned."""
        return evaluation_of(self._store, require_model(self._store, task)[1])

    def audit(self, task: int | None = None, *, quick: bool = False, truth: PathLike | None = None) -> Audit:
        """Measure how far the reasons can be trusted.

        `truth` is a file of answers to judge them by. `quick` leaves out the baselines that need training.
        """
        return audit(self._workspace(), task, quick, optional_path(truth))

    def diff(self, first: int, second: int) -> Comparison:
        """Say what changed from one task's model to another's."""
        return compare_tasks(self._store, first, second)

    def sankey(self, class_name: str, path: PathLike, tasks: Sequence[int] | None = None, *, top: int = 10) -> Path:
        """Draw a class's concept weights after each of `tasks`, by default its own task and the next."""
        draw_class(self._store, class_name, tasks, Path(path), top)
        return Path(path)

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
        """
        from ccbm.workflow.cbm.export import ExportOptions, export  # Brings in onnx, which few commands need.

        options = ExportOptions(head_only, top, precision, optional_path(probe))
        return export(self._workspace(), Path(path), task, options)

    def card(self, path: PathLike | None = None, task: int | None = None, *, truth: PathLike | None = None) -> str:
        """Return a task's model card, in the Hugging Face hub's form, and write it to any `path`.

        `truth` is a file of answers by which the card says how often the reasons are true.
        """
        from ccbm.workflow.cbm.card import write_card

        return write_card(self._workspace(), optional_path(path), task, optional_path(truth))

    def run(
        self,
        data: PathLike,
        test: PathLike | None = None,
        *,
        file: PathLike | None = None,
        llm: LanguageModel | None = None,
        first: int | None = None,
        increment: int | None = None,
        seed: int | None = None,
        strategy: str | None = None,
        strict: bool = False,
        exact: bool = False,
        **options: Unpack[ReadOptions],
    ) -> RunSummary:
        """Add the data, learn it, and write `model.onnx` and `report.html`. A repeat redoes only what changed."""
        new_data = NewData(Path(data), optional_path(test), first, increment, seed, strict, options)
        with writing(self._store):
            return run(self._workspace(), new_data, ConceptSource(optional_path(file), llm, exact), strategy)


@contextmanager
def project_for_dissection(
    folder: Path | None, network: str | None, encoder: str | None, on_progress: OnProgress
) -> Iterator[Project]:
    """Open the project in `folder`, or else in the current one. A named `network` can do with a temporary project."""
    if network and folder is None and not is_project(Path()):
        log.info("Outside a project, the probe's embeddings are not kept. To keep them, run: cc init")
        with tempfile.TemporaryDirectory() as temporary:
            yield Project.create(temporary, encoder=encoder, on_progress=on_progress)
    else:
        yield Project.open_or_create(Project(folder or ".").path, encoder=encoder, on_progress=on_progress)


def _settings(encoder: str | None, backbone: str | None) -> Settings:
    return Settings(
        encoder=canonical_name(encoder or DEFAULT_ENCODER),
        backbone=canonical_name(backbone, "timm") if backbone else None,
    )
