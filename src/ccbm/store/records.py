"""The JSON records in a project folder."""

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from ccbm.cbm.catalogue import CatalogueChange
from ccbm.cbm.edits import Edit
from ccbm.controller.evolution import Frozen
from ccbm.controller.state import Blueprint
from ccbm.core.files import read_json
from ccbm.errors import CcbmError, InvalidField

_Record = TypeVar("_Record", bound=BaseModel)


class PurgeRecord(BaseModel):
    """What stands in for a purged task's images, by class: how many were held out, and one digest of them all.

    At `spread`, samples from the statistics gave the accuracy that was last measured.
    """

    held_out: dict[str, int]
    photos: dict[str, str]
    spread: float


class TaskRecord(BaseModel):
    """A task brings new `classes`, more photos of the known classes in `extended`, or else one `change`.

    `data` is the digest of its examples.
    """

    classes: list[str]
    extended: list[str] = []
    change: CatalogueChange | None = None
    images: int = 0
    test_images: int = 0
    data: str = ""
    purged: PurgeRecord | None = None

    @property
    def taught(self) -> list[str]:
        """The classes that it has images of, as they were named then. Its labels count along these."""
        return self.classes + self.extended

    @property
    def only_adds(self) -> bool:
        return not (self.extended or self.change)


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
    measured_on: list[Literal["test", "validation"]]
    weights: str = ""
    purged_weights: str | None = None

    @property
    def images(self) -> list[int]:
        return self.totals[-1]

    @property
    def file_digest(self) -> str:
        return self.purged_weights or self.weights


class ModelRecord(LearnedRecord):
    concepts_per_class: int
    revisions: dict[str, str]
    concept_sources: list[str]
    edits: list[Edit] = []
    values: dict[str, Any] = {}


class NetworkRecord(LearnedRecord):
    """`frozen` is None under a strategy that freezes nothing."""

    blueprint: Blueprint
    epochs: int
    frozen: Frozen | None


class EditLog(BaseModel):
    edits: list[Edit]


def read_record(kind: type[_Record], path: Path) -> _Record:
    try:
        return kind.model_validate(read_json(path))
    except ValidationError as error:
        field = InvalidField.of(error)
        raise CcbmError(f"{path} is damaged ({field.name}: {field.problem}). Restore it from a backup.") from error


def with_row(
    earlier: LearnedRecord | None, correct: list[int], totals: list[int], estimated: list[int]
) -> dict[str, Any]:
    """Those three fields of the record that follows `earlier`."""
    row = {"correct": correct, "totals": totals, "estimated": estimated}
    return {name: [*(getattr(earlier, name) if earlier else []), values] for name, values in row.items()}
