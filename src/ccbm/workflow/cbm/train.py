"""Learn tasks in order, and measure each model on everything held out so far."""

import logging
from dataclasses import dataclass

from ccbm.cbm.evaluation.metrics import Evaluation, percent
from ccbm.cbm.strategies import ANCHORED, strategy_named
from ccbm.errors import CcbmError
from ccbm.store import Store
from ccbm.store.records import ModelRecord, with_row
from ccbm.workflow.cbm.fit import changed, taught
from ccbm.workflow.cbm.measure import evaluation_of, measure
from ccbm.workflow.steps.cache import can_retrain
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.status import require_model, task_statuses

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSummary:
    """`accuracy` is over the held-out images of all tasks so far, in part `estimated` after a purge.

    The validation figures are this task's. `seconds` is what the strategy took, without embedding and measuring.
    """

    task: int
    strategy: str
    classes: int
    concepts: int
    new_concepts: int
    accuracy: float | None
    estimated: bool
    validation_accuracy: float | None
    validation_fidelity: float | None
    seconds: float


def _stale(store: Store) -> list[int]:
    return [status.task for status in task_statuses(store) if status.model == "stale"]


def train(
    store: Store, models: Embedders, strategy: str | None, concepts_per_class: int | None
) -> list[TrainingSummary]:
    """Learn what is new or stale. A strategy other than the project's means learning every task again."""
    if strategy:
        strategy_named(strategy, store.settings)
        check_strategy(store, strategy, store.tasks())
    first = store.model(1)
    return [
        train_task(
            store, models, task, strategy or (first.strategy if first and task == 1 else None), concepts_per_class
        )
        for task in _tasks_to_train(store, models, strategy)
    ]


def _tasks_to_train(store: Store, models: Embedders, strategy: str | None) -> list[int]:
    """Stale tasks are left out if images that they need are gone."""
    tasks = store.some_tasks()
    missing = [task for task in tasks if not store.model(task)]
    for task in missing:
        require_bank(store, task)
    if strategy and (first := store.model(1)) and first.strategy != strategy:
        if not can_retrain(store, models, [task for task in tasks if task not in missing]):
            raise CcbmError(
                f"This project learned with {first.strategy}. Changing to {strategy} means learning every task "
                "again, and some of their images are gone. Leave out --strategy."
            )
        log.warning("This project learned with %s. Every task is learned again with %s.", first.strategy, strategy)
        return tasks
    if stale := _stale(store):
        redone = tasks[stale[0] - 1 :]
        if can_retrain(store, models, [task for task in redone if task not in missing]):
            return redone
        log.warning("Task %d is stale, but images that would renew it are gone. Its model stays.", stale[0])
    return missing


def _previous(store: Store, models: Embedders, task: int) -> ModelRecord | None:
    """The model to build on. A stale one will do only if it cannot be renewed; else the project would be stuck."""
    store.task(task)
    if unlearned := [earlier for earlier in range(1, task) if not store.model(earlier)]:
        raise CcbmError(
            f"Tasks are learned in order, and task {unlearned[0]} comes before task {task}. "
            f"Run: cc cbm train-task {unlearned[0]}"
        )
    stale = _stale(store)
    if task - 1 in stale:
        if can_retrain(store, models, list(range(stale[0], task))):
            raise CcbmError(f"Task {stale[0]} is stale, and task {task} would build on it. Run: cc cbm train")
        log.warning("Task %d builds on the stale model of task %d, which cannot be renewed.", task, task - 1)
    return store.model(task - 1) if task > 1 else None


def _strategy_after(store: Store, previous: ModelRecord | None, wanted: str | None) -> str:
    """A strategy goes on only from what it left itself."""
    if previous is None:
        return wanted or store.settings.learning.strategy
    if wanted not in (None, previous.strategy):
        raise CcbmError(
            f"The earlier tasks were learned with {previous.strategy}, which {wanted} cannot go on from. "
            f"Leave out --strategy, or learn them all again with: cc cbm train --strategy {wanted}"
        )
    return previous.strategy


def train_task(
    store: Store, models: Embedders, task: int, strategy: str | None, concepts_per_class: int | None
) -> TrainingSummary:
    settings = store.settings
    if strategy:
        strategy_named(strategy, settings)
        check_strategy(store, strategy, store.tasks())
    most = settings.learning.override(concepts_per_class=concepts_per_class).concepts_per_class
    previous = _previous(store, models, task)
    if previous and store.task(task).change:  # A change to some classes must not prune the others.
        most = previous.concepts_per_class
    strategy = _strategy_after(store, previous, strategy)
    learner, origin = strategy_named(strategy, settings), require_bank(store, task).origin
    check_strategy(store, strategy, [task])
    earlier = store.checkpoint(task - 1, previous) if previous else None
    if earlier and previous and store.task(task).change:
        outcome = changed(store, models, task, earlier, previous)
    else:
        outcome = taught(store, models, task, earlier, most, learner)
    checkpoint = outcome.checkpoint
    correct, totals, estimated = measure(store, task, checkpoint, outcome.held_out)
    record = ModelRecord(
        strategy=strategy,
        concepts_per_class=most,
        seed=settings.learning.seed,
        encoder=models.encoder.name,
        backbone=settings.backbone,
        revisions={model.name: model.revision for model in (models.encoder, models.backbone)},
        concept_sources=[*(previous.concept_sources if previous else []), origin],
        edits=outcome.edits,
        lineage=task_statuses(store)[task - 1].lineage,  # Not as `_previous` saw it: `prepare` may have found changes.
        measured_on=[*(previous.measured_on if previous else []), outcome.measured_on],
        **with_row(previous, correct, totals, estimated),
    )
    if outcome.held_out is not None:
        store.save_held_out(task, outcome.held_out, outcome.keys)
    store.save_model(task, record, checkpoint)
    total = len(checkpoint.model.bottleneck.concepts)
    return TrainingSummary(
        task=task,
        strategy=strategy,
        classes=len(checkpoint.model.head.classes),
        concepts=total,
        new_concepts=total - (len(earlier.model.bottleneck.concepts) if earlier else 0),
        accuracy=percent(sum(correct), sum(totals)),
        estimated=bool(estimated),
        validation_accuracy=outcome.validation_accuracy,
        validation_fidelity=outcome.validation_fidelity,
        seconds=outcome.seconds,
    )


def check_strategy(store: Store, strategy: str, tasks: list[int]) -> None:
    if strategy != ANCHORED and (others := [task for task in tasks if not store.task(task).only_adds]):
        raise CcbmError(f"Task {others[0]} changes known classes, which {strategy} cannot do. Only {ANCHORED} can.")


def evaluate(store: Store, task: int | None) -> Evaluation:
    return evaluation_of(store, require_model(store, task)[1])
