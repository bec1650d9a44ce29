"""Compare the models of two tasks."""

from dataclasses import dataclass

from ccbm.cbm.difference import Difference, compare
from ccbm.cbm.metrics import percent
from ccbm.stages.status import learned
from ccbm.store import ModelRecord, Store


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
