"""The JSON records in a project folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from ccbm.cbm.catalogue import CatalogueChange
from ccbm.cbm.edits import Edit
from ccbm.controller.dissection import Frozen
from ccbm.controller.state import Blueprint
from ccbm.core.files import digest, read_json
from ccbm.data.examples import Example, usable
from ccbm.errors import CcbmError, InvalidField, listing

_Record = TypeVar("_Record", bound=BaseModel)


MeasuredOn = Literal["test", "validation"]


@dataclass(frozen=True)
class TaskExamples:
    training: list[Example]
    test: list[Example]

    @property
    def all(self) -> list[Example]:
        return self.training + self.test

    @property
    def keys(self) -> list[str]:
        """The digests of all images that could be read."""
        return [example.key for example in self.all if example.key]

    def map(self, change: Callable[[list[Example]], list[Example]]) -> "TaskExamples":
        return TaskExamples(change(self.training), change(self.test))


class AccuracyRow(NamedTuple):
    """One model's result by task: how many held-out images are `correct`, of `totals`. Some tasks' are `estimated`."""

    correct: list[int]
    totals: list[int]
    estimated: list[int]


class PurgeRecord(BaseModel):
    """What stands in for a purged task's images, by class: how many were `held_out`.

    At `spread`, samples from the statistics gave the accuracy that was last measured. Only a purge in format 1 has
    `photos`, one digest of each class's training photos together.
    """

    held_out: dict[str, int]
    spread: float
    photos: dict[str, str] = {}


class AnswerSummary(BaseModel):
    """The answers that came with a task. Their number and digest outlast a purge of some of them."""

    count: int
    digest: str


class TaskRecord(BaseModel):
    """A task brings new `classes`, more photos of the known classes in `extended`, one `change`, or only `answers`.

    The classes of a task `by_name` come without any photo. A review's task, or one that the model got mostly wrong,
    `learns_all` its photos, whatever `hold_out` says, since a person wants each of them to come out right.
    Any task may bring answers too. `data` is the digest of its examples, which never change once it is learned.
    `relabelled` counts, by their former class, the photos that an earlier task has under another label.
    A task is `partly_purged` if the purge of another task took some of its photos. `hold_out` is the setting of that
    name as it was when the task was learned. `bans` counts the bans that a review brought with it.
    `renewals` counts the times that some of its embeddings changed after it was learned, with the decoder.
    """

    classes: list[str]
    extended: list[str] = []
    change: CatalogueChange | None = None
    images: int = 0
    test_images: int = 0
    data: str = ""
    purged: PurgeRecord | None = None
    answers: AnswerSummary | None = None
    relabelled: dict[str, int] = {}
    partly_purged: bool = False
    hold_out: bool = True
    bans: int = 0
    by_name: bool = False
    learns_all: bool = False
    renewals: int = 0

    @property
    def has_images(self) -> bool:
        return bool(self.image_classes)

    def describe_change(self) -> str | None:
        """Say what a task without images does."""
        if self.by_name:
            return f"added {listing(self.classes)} by name"
        if self.change or self.has_images:
            return str(self.change) if self.change else None
        counts = {"answers": self.answers.count if self.answers else 0, "bans": self.bans}
        lessons = " and ".join(f"{count} {noun}" for noun, count in counts.items() if count)
        return f"learned from {lessons}" if lessons else None

    @property
    def image_classes(self) -> list[str]:
        """The classes that it has images of, as they were named then. Its labels count along these."""
        return [] if self.by_name else self.classes + self.extended

    @property
    def lost_images(self) -> bool:
        """Whether a purge took any of its images, so that it cannot be learned again."""
        return self.purged is not None or self.partly_purged

    def with_counts(self, examples: TaskExamples) -> "TaskRecord":
        """Return a copy that has the numbers and the digest of these examples."""
        training, test = (sorted((e.label, e.key) for e in usable(part)) for part in (examples.training, examples.test))
        data = digest(self.change.model_dump() if self.change else [training, test])
        return self.model_copy(update={"images": len(training), "test_images": len(test), "data": data})


class LearnedRecord(BaseModel):
    """A learned task. `lineage` is the digest of all that it was made from; `weights` that of its tensors.

    `correct[i][j]` of task j's `totals[i][j]` held-out images were right after task i, or would have been where
    `estimated[i]` lists that task. `purged_weights` is the digest of the tensors once stored examples were taken out.
    """

    strategy: str
    seed: int
    encoder: str
    backbone: str | None
    lineage: str
    correct: list[list[int]]
    totals: list[list[int]]
    estimated: list[list[int]]
    measured_on: list[MeasuredOn]
    weights: str = ""
    purged_weights: str | None = None

    @property
    def images(self) -> list[int]:
        return self.totals[-1]

    @property
    def file_digest(self) -> str:
        return self.purged_weights or self.weights


class ModelRecord(LearnedRecord):
    """A task's concept model. Where an argument gave `concepts_per_class`, `overridden_setting` is what it replaced."""

    concepts_per_class: int
    overridden_setting: int | None = None
    revisions: dict[str, str]
    concept_sources: list[str]
    edits: list[Edit] = []
    values: dict[str, Any] = {}


class NetworkRecord(LearnedRecord):
    """A task's whole network. `frozen` is None under a strategy that freezes nothing."""

    blueprint: Blueprint
    epochs: int
    frozen: Frozen | None


class RollbackRecord(BaseModel):
    """A rollback to `task`. `bases` has, for each task that it undid, the digest of the history before that task.

    `models` are those that it took out of service.
    """

    task: int
    bases: dict[int, str]
    models: list[tuple[int, str]]


class ExportRecord(BaseModel):
    """What `model.onnx` was exported with, and does not hold itself.

    `probe` are the images that check its precision. It holds the earlier `task` for as long as `latest` is the digest
    of the project's latest model.
    """

    probe: str | None = None
    task: int | None = None
    latest: str = ""


class EditLog(BaseModel):
    edits: list[Edit]


def read_record(record_type: type[_Record], path: Path) -> _Record:
    try:
        return record_type.model_validate(read_json(path))
    except ValidationError as error:
        field = InvalidField.of(error)
        raise CcbmError(f"{path} is damaged ({field.name}: {field.problem}). Restore it from a backup.") from error


def append_accuracy(earlier: LearnedRecord | None, row: AccuracyRow) -> dict[str, Any]:
    """Return the fields `correct`, `totals` and `estimated` of the record that follows `earlier`."""
    return {name: [*(getattr(earlier, name) if earlier else []), values] for name, values in row._asdict().items()}


def replace_last_accuracy(record: LearnedRecord, row: AccuracyRow) -> dict[str, Any]:
    """Return the fields `correct`, `totals` and `estimated` of a record whose model was measured again."""
    return {name: [*getattr(record, name)[:-1], values] for name, values in row._asdict().items()}
