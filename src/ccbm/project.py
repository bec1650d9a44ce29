"""The workflow, shared by Python and the command line."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.cbm.strategies import strategy_named
from ccbm.conceptbank.bank import Bank, Concept
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.controller_api import Controller
from ccbm.core.cluster import Cluster
from ccbm.core.files import PathLike, optional_path
from ccbm.core.progress import OnProgress, silent
from ccbm.embedding.encoders import canonical_name
from ccbm.errors import CcbmError, listing
from ccbm.onnx_io.contract import Precision
from ccbm.settings import DEFAULT_ENCODER, Settings
from ccbm.store.store import MODEL_FILE, REPORT_FILE, SETTINGS_FILE, Store
from ccbm.workflow.cbm import audit, classes, diff, edit, train
from ccbm.workflow.steps import cache, concepts, ownership, status, tasks
from ccbm.workflow.steps.embedders import Embedders

if TYPE_CHECKING:
    from ccbm.workflow.purge import Purge
    from ccbm.workflow.rollback import Rollback

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSummary:
    """`tasks` hold the data that was given. `evaluation` is None when no image could be held out."""

    tasks: list[int]
    source: str
    model: Path
    report: Path
    evaluation: Evaluation | None


class Project:
    """A project folder. Tasks count from 1. Mistakes raise `CcbmError`, and notices go to the `ccbm` logger."""

    def __init__(self, path: PathLike = ".", *, on_progress: OnProgress = silent) -> None:
        """Open an existing project."""
        self._store = Store(Path(path))
        self._models = Embedders(self._store, on_progress)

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
        """An existing project must have any models that are named."""
        if not Path(path, SETTINGS_FILE).exists():
            return cls.create(path, encoder=encoder, backbone=backbone, on_progress=on_progress)
        project, wanted = cls(path, on_progress=on_progress), _settings(encoder, backbone)
        if (encoder and wanted.encoder != project.encoder) or (backbone and wanted.backbone != project.backbone):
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
        return Controller(self._store, self._models)

    def status(self) -> list[status.TaskStatus]:
        return status.task_statuses(self._store)

    def add_task(self, data: PathLike, test: PathLike | None = None, *, strict: bool = False) -> int:
        """Add the new classes and photos in class folders, a list, Parquet files or an `.npz` file as the next task.

        With `strict`, an image that cannot be used is an error, where it would otherwise be skipped.
        """
        return self.add_tasks(data, test, strict=strict)[-1]

    def add_tasks(
        self,
        data: PathLike,
        test: PathLike | None = None,
        *,
        first: int | None = None,
        increment: int | None = None,
        seed: int | None = None,
        strict: bool = False,
    ) -> list[int]:
        """Cut the data into tasks: `first` classes, then `increment` at a time, shuffled if there is a `seed`."""
        with self._store.writing():
            before = [self._store.task(task) for task in self._store.tasks()]
            added, met = tasks.add_tasks(self._store, Path(data), optional_path(test), first, increment, seed, strict)
            changed = added or [task for task in met if self._store.task(task) != before[task - 1]]
        if not changed:
            raise CcbmError(
                f"{data} has no new class and no new photo: all belong to task {listing(met)}. See: cc status"
            )
        return changed

    def remove_task(self, task: int) -> None:
        """Take back the last task, if it is not yet learned. Its photos are not touched."""
        with self._store.writing():
            tasks.remove_task(self._store, task)

    def roll_back(self, task: int) -> "Rollback":
        """Make a learned task the last again. The later ones move to the folder `undone`."""
        from ccbm.workflow.rollback import roll_back

        with self._store.writing():
            return roll_back(self._store, self._models, task)

    def purge(self, task: int) -> "Purge":
        """Remove every trace of a learned task's single images, and say what remains. Its photos are not touched."""
        from ccbm.workflow.purge import purge

        with self._store.writing():
            return purge(self._store, task)

    def list_classes(self) -> list[classes.ClassStatus]:
        return classes.list_classes(self._store)

    def rename_class(self, name: str, new_name: str) -> int:
        """Like the other changes to classes, this needs no photo, and returns the task that it is learned as."""
        return self._change_classes("rename", [name], new_name)

    def merge_classes(self, names: Sequence[str], into: str) -> int:
        """`into` is a known class or a new name."""
        return self._change_classes("merge", names, into)

    def retire_classes(self, names: Sequence[str]) -> int:
        return self._change_classes("retire", names)

    def restore_classes(self, names: Sequence[str]) -> int:
        return self._change_classes("restore", names)

    def _change_classes(self, action: str, names: Sequence[str], name: str | None = None) -> int:
        with self._store.writing():
            return classes.change_classes(self._store, self._models, action, names, name)

    def build_concepts(
        self, task: int | None = None, *, file: PathLike | None = None, llm: LanguageModel | None = None
    ) -> dict[int, Bank]:
        """Build the bank of one task, or of every task that has none, and return the banks by task.

        The concepts come from `file`, from `llm`, or with neither from the built-in vocabulary.
        """
        store = self._store
        with store.writing():
            chosen = [number for number in store.tasks() if not store.bank(number)] if task is None else [task]
            store.task(chosen[0] if chosen else 1)
            if chosen:
                concepts.earlier_concepts(store, chosen[0])  # Out of order? Say so before asking anyone.
            proposed = concepts.propose(store, chosen, optional_path(file), llm, self._models.on_progress)
            return {number: concepts.build_bank(store, self._models, number, proposed[number]) for number in chosen}

    def concepts(self, task: int) -> Bank:
        """A task's bank, with `kept` and `dropped` concepts."""
        return concepts.require_bank(self._store, task)

    def list_concepts(self, task: int | None = None) -> list[tuple[int, Concept]]:
        """Each concept with its task, and with the owners that later tasks and edits have left it."""
        return ownership.listed_concepts(self._store, task)

    def ban_concept(self, concept: str, class_name: str | None = None) -> edit.EditSummary:
        """Take a concept from one class or from all, in the latest model and every later one."""
        with self._store.writing():
            return edit.ban_concept(self._store, self._models, concept, class_name)

    def add_concept(self, concept: str, class_name: str) -> edit.EditSummary:
        """Make a class use a concept, in the latest model and every later one. This also lifts a ban for it."""
        with self._store.writing():
            return edit.add_concept(self._store, self._models, concept, class_name)

    def build_cache(
        self, task: int | None = None, *, strict: bool = False, cluster: str | None = None
    ) -> cache.CacheSummary:
        """Precompute embeddings and activations, as other steps do when they need to. `cluster` is Dask's address."""
        workers = None if cluster is None else Cluster(cluster)
        with self._store.writing():
            return cache.build_cache(self._store, self._models, task, strict, workers)

    def train_task(
        self, task: int, *, strategy: str | None = None, concepts_per_class: int | None = None
    ) -> train.TrainingSummary:
        """Learn a task on top of the one before, whose images are not needed."""
        with self._store.writing():
            return train.train_task(self._store, self._models, task, strategy, concepts_per_class)

    def train(
        self, *, strategy: str | None = None, concepts_per_class: int | None = None
    ) -> list[train.TrainingSummary]:
        """Learn every task that is not yet learned, or is stale. With another strategy than before, that is all."""
        with self._store.writing():
            return train.train(self._store, self._models, strategy, concepts_per_class)

    def evaluate(self, task: int | None = None) -> Evaluation:
        """The figures as of a task, by default the latest learned."""
        return train.evaluate(self._store, task)

    def audit(self, task: int | None = None, *, quick: bool = False) -> audit.Audit:
        """Measure how far the reasons can be trusted. `quick` leaves out the baselines that need training."""
        return audit.audit(self._store, self._models, task, quick)

    def diff(self, first: int, second: int) -> diff.Comparison:
        """What changed from one task's model to another's."""
        return diff.compare_tasks(self._store, first, second)

    def sankey(self, class_name: str, path: PathLike, tasks: Sequence[int] | None = None, *, top: int = 10) -> Path:
        """Draw a class's concept weights after each of `tasks`, by default its own task and the next."""
        return diff.draw_class(self._store, class_name, tasks, Path(path), top)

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
        from ccbm.workflow.cbm.export import export  # Brings in onnx and onnxruntime, which few steps need.

        return export(self._store, self._models, Path(path), task, head_only, top, precision, optional_path(probe))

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
    ) -> RunSummary:
        """Everything from adding the data to `model.onnx` and `report.html`. A repeat redoes only what changed."""
        from ccbm.workflow.cbm.report import report_held_out

        store, models = self._store, self._models
        if strategy:
            strategy_named(strategy, store.settings)  # A slip should not cost the encoding of every photo first.
        with store.writing():
            added, met = tasks.add_tasks(store, Path(data), optional_path(test), first, increment, seed, strict)
            try:
                self._renew_concepts([] if added else met, optional_path(file), llm)
            except CcbmError:
                # Otherwise a mistaken call would leave a task in the way of the next. Replies and cache stay.
                for task in reversed(added):
                    store.remove_task(task)
                raise
            self.train(strategy=strategy)
            model = self.export(self.path / MODEL_FILE)
            report = report_held_out(store, models, self.path / REPORT_FILE)
            measured = any(status.require_model(store, None)[1].images)
            own = added or met
            source = self.concepts(own[-1]).origin or "earlier tasks"
            return RunSummary(own, source, model, report, self.evaluate() if measured else None)

    def _renew_concepts(self, repeated: list[int], file: Path | None, llm: LanguageModel | None) -> None:
        """Build missing banks, and those of `repeated` tasks if a named source now proposes something else."""
        store = self._store
        for task in repeated:
            if cache.can_retrain(store, self._models, [task]):
                cache.prepare(store, self._models, task)  # Notices photos that have changed.
        repeated = [task for task in repeated if store.task(task).classes and not store.task(task).purged]
        chosen = [task for task in store.tasks() if not store.bank(task) or (task in repeated and (file or llm))]
        for task, proposed in concepts.propose(store, chosen, file, llm, self._models.on_progress).items():
            state, bank = self.status()[task - 1].bank, store.bank(task)
            if bank is None or state == "stale" or bank.request != concepts.request_digest(store, proposed):
                concepts.build_bank(store, self._models, task, proposed)


@contextmanager
def project_for_dissection(
    folder: Path | None, network: str | None, encoder: str | None, on_progress: OnProgress
) -> Iterator[Project]:
    """Open the project in `folder`, or else in the current one. A named `network` can do with a temporary project."""
    if network and folder is None and not Path(SETTINGS_FILE).exists():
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
