"""`Project.labels`: find the labels that need a person."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.core.arguments import check_arguments
from ccbm.core.files import PathLike, optional_path
from ccbm.review import Review
from ccbm.workflow.labels.check import find_suspects
from ccbm.workflow.labels.next import rank_unlabelled, read_unlabelled
from ccbm.workflow.review.state import ReviewState
from ccbm.workflow.steps.concepts import ConceptSource
from ccbm.workflow.steps.status import require_model
from ccbm.workflow.steps.workspace import Workspace
from ccbm.workflow.writing import changing


@dataclass(frozen=True)
class SuspectLabel:
    """A training image whose `label` looks wrong. A row of a Parquet or `.npz` file has the `path` `FILE#ROW`."""

    path: str
    label: str
    suggested: str


@dataclass(frozen=True)
class UnlabelledPhoto:
    """A photo with the model's `guess`, and the `runner_up` if there is a second class."""

    path: str
    guess: str
    probability: float
    runner_up: str | None
    unknown: bool


@dataclass(frozen=True)
class NextLabels:
    """All `photos`, those whose labels would help most first, and the paths of `groups` that may be new classes."""

    photos: list[UnlabelledPhoto]
    groups: list[list[str]]


@check_arguments
class Labels:
    """Wrong and missing labels. `check` and `next` change no task and no model."""

    def __init__(self, open_workspace: Callable[[], Workspace]) -> None:
        self._open_workspace = open_workspace

    def check(self) -> list[SuspectLabel]:
        """List the training labels that look wrong, worst first. This needs no model and no concepts."""
        workspace = self._open_workspace()
        with changing(workspace):
            return [SuspectLabel(s.example.location, s.example.label, s.suggested) for s in find_suspects(workspace)]

    def next(self, data: PathLike) -> NextLabels:
        """Rank the photos in a folder at any depth, in Parquet files or in an `.npz` file, under the latest model."""
        workspace = self._open_workspace()
        if not workspace.store.latest_task():
            require_model(workspace.store, None)  # Raises, before any photo is encoded.
        with changing(workspace):
            ranking = rank_unlabelled(workspace, read_unlabelled(workspace, Path(data)))
        photos = [
            UnlabelledPhoto(photo.example.location, *best, rest[0][0] if rest else None, photo.unknown)
            for photo in ranking.photos
            for best, *rest in [photo.guesses]
        ]
        return NextLabels(photos, [[example.location for example in group] for group in ranking.groups])

    def review(
        self,
        data: PathLike | None = None,
        *,
        per_class: int = 3,
        file: PathLike | None = None,
        llm: LanguageModel | None = None,
    ) -> Review:
        """Open a review of the training labels, of `per_class` questions, and of an inbox or other unlabelled `data`.

        The concepts of new classes come from `file`, from `llm`, or with neither from the built-in vocabulary.
        """
        with changing(self._open_workspace()):
            state = ReviewState(self._open_workspace, optional_path(data), per_class)
            return Review(state, ConceptSource(optional_path(file), llm))
