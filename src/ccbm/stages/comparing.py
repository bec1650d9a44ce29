"""Compare the models of different tasks, in figures or in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ccbm.cbm.difference import Difference, class_weights, compare
from ccbm.cbm.metrics import percent
from ccbm.cbm.model import ConceptModel
from ccbm.errors import CcbmError
from ccbm.pictures.sankey import Flow, Origin, draw_sankey
from ccbm.records import ModelRecord
from ccbm.stages.ownership import class_named
from ccbm.stages.status import learned
from ccbm.store import Store


@dataclass(frozen=True)
class Comparison(Difference):
    """`accuracy` has the figure before and after for each task that both know. `edits` are the second's own."""

    accuracy: list[tuple[float | None, float | None]]
    edits: list[str]


def comparison(difference: Difference, before: ModelRecord, after: ModelRecord) -> Comparison:
    accuracies = (map(percent, record.correct[-1], record.images) for record in (before, after))
    edits = [str(edit) for edit in after.edits[len(before.edits) :]]
    return Comparison(**vars(difference), accuracy=list(zip(*accuracies, strict=False)), edits=edits)


def compare_tasks(store: Store, first: int, second: int) -> Comparison:
    before, after = learned(store, first)[1], learned(store, second)[1]
    return comparison(
        compare(store.checkpoint(first, before).model, store.checkpoint(second, after).model), before, after
    )


def draw_class(store: Store, class_name: str, tasks: Sequence[int] | None, path: Path, top: int) -> Path:
    name = class_named(store, class_name)
    home = next(task for task in store.tasks() if name in store.task(task).classes)
    tasks = tasks or [home, *([home + 1] if store.model(home + 1) else [])]
    records = {task: learned(store, task)[1] for task in tasks}
    if min(tasks) < home:
        raise CcbmError(f"{name} came with task {home}, so the model of task {min(tasks)} does not have it.")
    panels = {
        f"After task {task} ({record.strategy})": _flows(store, store.checkpoint(task, record).model, name, home)
        for task, record in records.items()
    }
    draw_sankey(name, panels, path, top)
    return path


def _flows(store: Store, model: ConceptModel, name: str, home: int) -> list[Flow]:
    first, label = store.first_labels()[home - 1], model.head.classes.index(name)
    owners: dict[Origin, slice] = {
        "own": slice(label, label + 1),
        "same task": slice(first, first + len(store.task(home).classes)),
        "earlier task": slice(first),
    }
    origins: dict[str, Origin] = {}
    for origin, classes in owners.items():
        for index in np.flatnonzero(model.head.owned[classes].any(axis=0)):
            origins.setdefault(model.bottleneck.concepts[index], origin)
    return [Flow(text, weight, origins.get(text, "later task")) for text, weight in class_weights(model)[name].items()]
