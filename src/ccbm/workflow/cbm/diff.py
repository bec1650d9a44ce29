"""Compare the models of different tasks, in figures or in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.evaluation.diff import Difference, class_weights, diff_models
from ccbm.cbm.evaluation.metrics import percent
from ccbm.cbm.model import ConceptModel
from ccbm.errors import CcbmError
from ccbm.plots.charts import Flow, Origin, draw_sankey
from ccbm.store.records import ModelRecord
from ccbm.store.store import Store
from ccbm.workflow.steps.status import require_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Comparison(Difference):
    """A difference between two models, with each shared task's `accuracy` before and after, and the newer `edits`."""

    accuracy: list[tuple[float | None, float | None]]
    edits: list[str]


def build_comparison(difference: Difference, before: ModelRecord, after: ModelRecord) -> Comparison:
    accuracies = (map(percent, record.correct[-1], record.images) for record in (before, after))
    edits = [str(edit) for edit in after.edits[len(before.edits) :]]
    return Comparison(**vars(difference), accuracy=list(zip(*accuracies, strict=False)), edits=edits)


def compare_tasks(store: Store, first: int, second: int) -> Comparison:
    before, after = require_model(store, first)[1], require_model(store, second)[1]
    return build_comparison(
        diff_models(store.checkpoint(first, before).model, store.checkpoint(second, after).model), before, after
    )


def draw_class(store: Store, class_name: str, tasks: Sequence[int] | None, path: Path | None, top: int) -> "Figure":
    catalogue = store.catalogue()
    name, class_id = catalogue.current(class_name), catalogue.id_of(class_name)
    first_task = catalogue.tasks[class_id]
    tasks = tasks or [first_task, *([first_task + 1] if store.model(first_task + 1) else [])]
    records = {task: require_model(store, task)[1] for task in tasks}
    if min(tasks) < first_task:
        raise CcbmError(f"{name} came with task {first_task}, so the model of task {min(tasks)} does not have it.")
    panels = {}
    for task, record in records.items():
        if class_id not in (task_catalogue := store.catalogue(task)).active:
            raise CcbmError(f"{name} is retired in the model of task {task}. Name others with --tasks.")
        panels[f"After task {task} ({record.strategy})"] = _flows(
            task_catalogue, store.checkpoint(task, record).model, class_id
        )
    return draw_sankey(name, panels, path, top)


def _flows(catalogue: Catalogue, model: ConceptModel, class_id: int) -> list[Flow]:
    name, first_task = catalogue.names[class_id], catalogue.tasks[class_id]
    ids, tasks = np.array(catalogue.active), np.array(catalogue.tasks)[catalogue.active]
    owners: dict[Origin, NDArray[np.bool_]] = {
        "own": ids == class_id,
        "same task": tasks == first_task,
        "earlier task": tasks < first_task,
    }
    origins: dict[str, Origin] = {}
    for origin, classes in owners.items():
        for index in np.flatnonzero(model.head.owned[classes].any(axis=0)):
            origins.setdefault(model.bottleneck.concepts[index], origin)
    return [Flow(text, weight, origins.get(text, "later task")) for text, weight in class_weights(model)[name].items()]
