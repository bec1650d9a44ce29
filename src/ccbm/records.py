"""The JSON records in a project folder."""

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from ccbm.cbm.edits import Edit
from ccbm.controller.evolution import Frozen
from ccbm.controller.state import Blueprint
from ccbm.errors import CcbmError
from ccbm.files import read_json

_Record = TypeVar("_Record", bound=BaseModel)


class TaskRecord(BaseModel):
    """`data` is the digest of the task's examples."""

    classes: list[str]
    images: int
    test_images: int
    data: str


class Learned(BaseModel):
    """A learned task. `lineage` is the digest of all that it was made from; `weights` that of its tensors.

    `correct[i][j]` of task j's `images[j]` held-out images were right after task i.
    """

    strategy: str
    seed: int
    encoder: str
    backbone: str | None
    lineage: str
    correct: list[list[int]]
    images: list[int]
    measured_on: list[Literal["test", "validation"]]
    weights: str = ""


class ModelRecord(Learned):
    concepts_per_class: int
    revisions: dict[str, str]
    concept_sources: list[str]
    edits: list[Edit] = []
    values: dict[str, Any] = {}


class NetworkRecord(Learned):
    """`frozen` is None under a strategy that freezes nothing."""

    blueprint: Blueprint
    epochs: int
    frozen: Frozen | None


class EditLog(BaseModel):
    edits: list[Edit]


def read_model(kind: type[_Record], path: Path) -> _Record:
    try:
        return kind.model_validate(read_json(path))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise CcbmError(f"{path} is damaged ({where}: {fault['msg']}). Restore it from a backup.") from error
