"""`Project`: the Python face of the workflow. The command line goes through it too."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ccbm.api.classes import ClassMethods
from ccbm.api.concept_forms import Concepts
from ccbm.api.concepts import ConceptMethods
from ccbm.api.models import ModelMethods
from ccbm.api.settings import apply_settings
from ccbm.api.staging import Staging
from ccbm.api.tasks import TaskMethods
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.controller_api import Controller
from ccbm.core.arguments import check_arguments
from ccbm.core.files import PathLike
from ccbm.core.progress import OnProgress
from ccbm.data.in_memory import Data
from ccbm.data.options import ReadOptions
from ccbm.embedding.encoders import canonical_name
from ccbm.errors import CcbmError
from ccbm.labels_api import Labels
from ccbm.plots.tables import Table, Tabular
from ccbm.settings import DEFAULT_ENCODER, Settings
from ccbm.store.layout import is_project
from ccbm.store.store import Store
from ccbm.workflow.run import RunSummary as RunSummary  # Released under this module's name.
from ccbm.workflow.run import run
from ccbm.workflow.steps.unapplied import warn_of_unused_cut

log = logging.getLogger(__name__)


@check_arguments
class Project(TaskMethods, ClassMethods, ConceptMethods, ModelMethods, Tabular):
    """A project folder. Tasks count from 1. Mistakes raise `CcbmError`, and notices go to the `ccbm` logger.

    >>> project = Project.create("shop")
    >>> task = project.add_task("photos/march")
    >>> project.build_concepts(task)
    >>> project.train_task(task)
    >>> project.predict("lemon.jpg")
    >>> project.export("shop.onnx")
    """

    def __init__(self, path: PathLike = ".", *, on_progress: OnProgress | None = None) -> None:
        """Open an existing project. Without `on_progress`, a notebook or a terminal shows bars for long steps."""
        super().__init__(path, on_progress)

    @classmethod
    def create(
        cls,
        path: PathLike = ".",
        *,
        encoder: PathLike | None = None,
        backbone: PathLike | None = None,
        on_progress: OnProgress | None = None,
        **settings: Any,
    ) -> "Project":
        """Start a project, with `settings` as `configure` takes them.

        `backbone` is a timm model that takes the encoder's place at prediction time.
        """
        Store.create(Path(path), apply_settings(_settings(encoder, backbone), settings))
        return cls(path, on_progress=on_progress)

    @classmethod
    def open_or_create(
        cls,
        path: PathLike = ".",
        *,
        encoder: PathLike | None = None,
        backbone: PathLike | None = None,
        on_progress: OnProgress | None = None,
        **settings: Any,
    ) -> "Project":
        """Open the project at `path` and give it `settings`, or start one. It must have any models that are named."""
        if not is_project(Path(path)):
            return cls.create(path, encoder=encoder, backbone=backbone, on_progress=on_progress, **settings)
        project, requested = cls(path, on_progress=on_progress), _settings(encoder, backbone)
        if (encoder and requested.encoder != project.encoder) or (backbone and requested.backbone != project.backbone):
            raise CcbmError(
                f"{project.path} has the encoder {project.encoder} and the backbone {project.backbone or '(none)'}. "
                "For others, start a new project with --project DIR."
            )
        project.configure(**settings)
        return project

    @property
    def controller(self) -> Controller:
        """The same tasks, learned by a whole network."""
        return Controller(self._workspace)

    @property
    def labels(self) -> Labels:
        """The training labels that look wrong, and the photos that are worth labelling."""
        return Labels(self._workspace)

    def run(
        self,
        data: Data,
        test: Data = None,
        *,
        concepts: Concepts = None,
        file: Concepts = None,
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
        with self._writing() as workspace, Staging(workspace) as staging:
            source, before = staging.concept_source(concepts, file, llm, exact), workspace.store.tasks()
            new_data = replace(staging.data(data, test, strict, options), first=first, increment=increment, seed=seed)
            summary = run(workspace, new_data, source, strategy)
            if workspace.store.tasks() == before:
                warn_of_unused_cut(workspace.store, new_data, summary.tasks)
            return summary

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    def _table(self) -> Table:
        columns = ["task", "classes", "images", "test_images", "concepts", "change", "bank", "model", "purged"]
        rows = [[getattr(status, column) for column in columns] for status in self.status()]
        return Table(f"The tasks of {self.path.name}", columns, rows, indexed=True)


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


def _settings(encoder: PathLike | None, backbone: PathLike | None) -> Settings:
    return Settings(
        encoder=canonical_name(str(encoder or DEFAULT_ENCODER)),
        backbone=canonical_name(str(backbone), "timm") if backbone else None,
    )
