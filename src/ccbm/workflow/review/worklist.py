"""What there is to review in a project as it stands, whatever has been decided since. Each part is found on demand."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np

from ccbm.cbm.model import ConceptModel
from ccbm.data.datasets import is_embedding, still_exists
from ccbm.data.examples import Example
from ccbm.errors import CcbmError
from ccbm.serve.inbox import Inbox, KeptPhoto, is_inbox
from ccbm.serve.reasoning import LEAST_EVIDENCE, Reason
from ccbm.workflow.cbm.questions import Question, choose_questions
from ccbm.workflow.cbm.teach import explain_unteachable
from ccbm.workflow.labels.check import find_suspects
from ccbm.workflow.labels.next import Ranking, rank_unlabelled, read_unlabelled
from ccbm.workflow.review.photos import KnownPhotos, read_inbox
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

Kind = Literal["reported", "suspect", "unlabelled"]


@dataclass(frozen=True)
class Photo:
    """A photo that waits for a person. Confirming it gives it `label`.

    That is a client's label if it is `reported`, the project's if it is `suspect`, and the model's if it is
    `unlabelled`. `suggested` are other likely classes, and `probabilities` the model's for those that it ranked.
    """

    kind: Kind
    example: Example = field(repr=False)
    label: str
    suggested: list[str]
    probabilities: dict[str, float] = field(default_factory=dict)
    unknown: bool = False

    @property
    def path(self) -> str:
        """Its file, followed by `#` and the row if that is a Parquet or `.npz` file."""
        return self.example.location


@dataclass(frozen=True)
class Explanation:
    """The model's `label` for a photo, its `reasons` and `unnamed` evidence, and what the concepts alone would say."""

    label: str
    reasons: list[Reason]
    unnamed: float
    named_label: str


class Worklist:
    """`notes` say what cannot be reviewed, and why."""

    def __init__(self, workspace: Workspace, data: Path | None, per_class: int) -> None:
        self.workspace, self._store, self._data, self._per_class = workspace, workspace.store, data, per_class
        self.notes: list[str] = []

    @cached_property
    def known(self) -> KnownPhotos:
        return KnownPhotos(self._store)

    @cached_property
    def model(self) -> ConceptModel | None:
        task = self._store.latest_task()
        record = self._store.model(task)
        return self._store.checkpoint(task, record).model if record else None

    @cached_property
    def is_teachable(self) -> bool:
        """Whether there is a model, and a task can bring it answers and bans."""
        return self.model is not None and explain_unteachable(self._store) is None

    def _note(self, text: str) -> None:
        log.warning("%s", text)
        self.notes.append(text)

    @cached_property
    def suspects(self) -> list[Photo]:
        try:
            suspects = find_suspects(self.workspace)
        except CcbmError as error:  # Such as photos that are gone. The rest can still be reviewed.
            self._note(f"The training labels cannot be checked. {error}")
            return []
        return [Photo("suspect", s.example, s.example.label, [s.suggested]) for s in suspects]

    @cached_property
    def questions(self) -> list[Question]:
        return choose_questions(self.workspace, self._per_class) if self.is_teachable else []

    @cached_property
    def inbox_photos(self) -> dict[Example, KeptPhoto]:
        if self.model is None or self._data is None or not is_inbox(self._data):
            return {}
        return read_inbox(self.workspace, Inbox(self._data), self.known)

    @cached_property
    def _ranking(self) -> Ranking:
        if self._data and self.model is None:
            self._note(f"Nothing is learned yet, so only the training labels are checked, and {self._data} waits.")
        if self._data is None or self.model is None:
            return Ranking([], [])
        examples = list(self.inbox_photos) if is_inbox(self._data) else read_unlabelled(self.workspace, self._data)
        return rank_unlabelled(self.workspace, examples)

    @cached_property
    def new_photos(self) -> list[Photo]:
        """The data's photos, the most helpful first."""
        photos = []
        for candidate in self._ranking.photos:
            kept, guesses = self.inbox_photos.get(candidate.example), dict(candidate.guesses)
            reported = self.known.present_name(kept.label) if kept and kept.label else None
            label = reported or next(iter(guesses))
            others = [name for name in guesses if name != label]
            kind: Kind = "reported" if reported else "unlabelled"
            photos.append(Photo(kind, candidate.example, label, others, guesses, candidate.unknown))
        return photos

    @cached_property
    def groups(self) -> list[list[Photo]]:
        """The photos that may be new classes. Those that came with a label are looked at singly."""
        photos = {photo.example.key: photo for photo in self.new_photos if photo.kind == "unlabelled"}
        return [[photos[e.key] for e in group if e.key in photos] for group in self._ranking.groups]

    @cached_property
    def by_key(self) -> dict[str, Example]:
        """Every photo that may be shown or decided on."""
        return self.known.training | {photo.example.key: photo.example for photo in self.new_photos}

    @cached_property
    def by_location(self) -> dict[str, Example]:
        return {example.location: example for example in chain(self.known.training.values(), self.by_key.values())}

    def sample(self, class_name: str, count: int) -> list[Example]:
        """List some of a class's training photos that have a picture, and whose label is not in doubt."""
        examples = self.known.by_class.get(class_name, [])
        shown = (e for e in examples if e.key not in self._suspect_keys and not is_embedding(e) and still_exists(e))
        return list(islice(shown, count))

    @cached_property
    def _suspect_keys(self) -> set[str]:
        return {photo.example.key for photo in self.suspects}

    def explain(self, example: Example, top: int) -> Explanation | None:
        """Return the latest model's label for a photo and its reasons, unless either model or embedding is missing."""
        if self.model is None or (features := self.workspace.embedders.features).missing([example]):
            return None
        bottleneck, head = self.model.bottleneck, self.model.head
        embedding = features([example])
        scores = bottleneck.scores(embedding)[0]
        named = head.logits(scores)
        unnamed = np.zeros_like(named) if self.model.unnamed is None else self.model.unnamed.logits(embedding)[0]
        label, distances = int((named + unnamed).argmax()), scores - head.concept_means
        contributions = head.weights[label] * distances
        reasons = [
            Reason(bottleneck.concepts[i], float(scores[i]), float(contributions[i]), bottleneck.basis(i), is_low)
            for i in np.argsort(-contributions, kind="stable")[:top].tolist()
            if contributions[i] > LEAST_EVIDENCE
            for is_low in [bool(distances[i] < 0)]
        ]
        return Explanation(head.classes[label], reasons, float(unnamed[label]), head.classes[int(named.argmax())])
