"""What one run has measured so far. It is written after each task, and a run goes on from it."""

from pathlib import Path

from pydantic import BaseModel

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.core.files import write_json
from ccbm.store.records import read_record

RECORD_FILE = "run.json"


class TaskCost(BaseModel):
    """What learning one task added to the model, and what it cost.

    `classes` counts all so far. The peaks are the process's up to then, and `stored_megabytes` is the saved model's.
    """

    classes: int
    concepts_added: int | None = None
    fidelity: float | None = None
    concept_units: int | None = None
    frozen_share: float | None = None
    seconds: float
    peak_megabytes: float
    gpu_megabytes: float | None
    stored_megabytes: float
    threads: int


class RunRecord(BaseModel):
    """A run's costs by task, and its latest evaluation.

    Only a whole network has the retentions, by task, once all tasks are trained.
    """

    tasks: list[TaskCost] = []
    evaluation: Evaluation | None = None
    retention: list[float | None] | None = None
    frozen_retention: list[float | None] = []


def read_run_record(folder: Path) -> RunRecord:
    """Read the record of the run in `folder`. A run that has finished no task has an empty one."""
    return read_record(RunRecord, folder / RECORD_FILE) if (folder / RECORD_FILE).exists() else RunRecord()


def write_run_record(folder: Path, record: RunRecord) -> None:
    write_json(folder / RECORD_FILE, record.model_dump())
