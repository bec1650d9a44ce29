"""Learn tasks in order, and measure each model on everything held out so far."""

import logging
from dataclasses import dataclass, field

from ccbm.cbm.evaluation.metrics import explained_share, percent
from ccbm.cbm.strategies import strategies_that, strategy_named
from ccbm.cbm.strategy import Strategy
from ccbm.core.progress import stage
from ccbm.errors import CcbmError, listing
from ccbm.store.records import ModelRecord, append_accuracy
from ccbm.store.store import Store
from ccbm.workflow.cbm.choices import choose_limit, warn_of_fixed_split, warn_of_unapplied
from ccbm.workflow.cbm.corrections import note_corrections
from ccbm.workflow.cbm.fit import fit_task
from ccbm.workflow.cbm.look_alikes import LookAlikes, UnnamedPair, name_look_alikes, name_unnamed_pairs
from ccbm.workflow.cbm.measure import held_out_images, measure
from ccbm.workflow.cbm.options import gather_options
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.status import pending_tasks, task_statuses
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSummary:
    """The result of learning one task.

    `accuracy` is over the held-out images of all tasks so far, in part `estimated` after a purge. The validation
    figures are this task's. `seconds` is what the strategy took, without embedding and measuring.
    `explained` is the share of the held-out images, purged ones aside, whose label the concepts alone give too.
    The project's last task names the `look_alikes` that are still confused, and the `unnamed_pairs`.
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
    look_alikes: list[LookAlikes] = field(default_factory=list)
    explained: float | None = None
    unnamed_pairs: list[UnnamedPair] = field(default_factory=list)


def train(workspace: Workspace, strategy_name: str | None, concepts_per_class: int | None) -> list[TrainingSummary]:
    """Learn what is new or stale. A strategy other than the project's means learning every task again."""
    store = workspace.store
    if strategy_name:
        _require_strategy(store, strategy_name, store.tasks())
    tasks, first = store.require_tasks(), store.model(1)
    for task in tasks:
        if not store.model(task):
            require_bank(store, task)
    if first and strategy_name and strategy_name != first.strategy:
        if not all(workspace.can_retrain(task) for task in tasks if store.model(task)):
            raise CcbmError(
                f"This project learned with {first.strategy}. Changing to {strategy_name} means learning every task "
                "again, and some of their images are gone. Leave out --strategy."
            )
        log.warning("This project learned with %s. Every task is learned again with %s.", first.strategy, strategy_name)
    else:
        tasks = pending_tasks([status.model for status in task_statuses(store)], workspace.can_retrain, "model")
    if not tasks:
        warn_of_unapplied(store, concepts_per_class)
    first_strategy = strategy_name or (first.strategy if first else None)
    return [
        train_task(workspace, task, first_strategy if task == 1 else strategy_name, concepts_per_class)
        for task in tasks
    ]


@stage("Learning a task")
def train_task(
    workspace: Workspace, task: int, strategy_name: str | None = None, concepts_per_class: int | None = None
) -> TrainingSummary:
    """Learn one task on top of the one before, measure the model and save it."""
    store, embedders, settings = workspace.store, workspace.embedders, workspace.store.settings
    if strategy_name:
        _require_strategy(store, strategy_name, store.tasks())
    previous = _previous_model(workspace, task)
    concepts_per_class, overridden_setting = choose_limit(store, task, concepts_per_class)
    warn_of_fixed_split(store, task)
    strategy_name = _choose_strategy(store, previous, strategy_name)
    strategy, origin = _require_strategy(store, strategy_name, [task]), require_bank(store, task).origin
    if strategy.learns_from_few:
        note_corrections(workspace, task)
    options = gather_options(workspace, task, strategy, store.edits(), concepts_per_class, settings.learning.seed)
    fitted = fit_task(workspace, task, strategy, options)
    accuracy = measure(store, task, fitted.checkpoint, fitted.held_out)
    record = ModelRecord(
        strategy=strategy_name,
        concepts_per_class=concepts_per_class,
        overridden_setting=overridden_setting,
        seed=settings.learning.seed,
        encoder=embedders.encoder.name,
        backbone=settings.backbone,
        revisions={model.name: model.revision for model in (embedders.encoder, embedders.backbone)},
        concept_sources=[*(previous.concept_sources if previous else []), origin],
        edits=fitted.edits,
        lineage=task_statuses(store)[task - 1].lineage,  # Read only now, as embedding may have found changed photos.
        measured_on=[*(previous.measured_on if previous else []), fitted.measured_on],
        **append_accuracy(previous, accuracy),
    )
    if fitted.held_out is not None:
        store.save_held_out(task, fitted.held_out, fitted.keys)
    store.save_model(task, record, fitted.checkpoint)
    model, held_out, is_last = fitted.checkpoint.model, held_out_images(store, task), task == store.tasks()[-1]
    return TrainingSummary(
        task=task,
        strategy=strategy_name,
        classes=len(model.head.classes),
        concepts=len(model.bottleneck.concepts),
        new_concepts=fitted.new_concepts,
        accuracy=percent(sum(accuracy.correct), sum(accuracy.totals)),
        estimated=bool(accuracy.estimated),
        validation_accuracy=fitted.validation_accuracy,
        validation_fidelity=fitted.validation_fidelity,
        seconds=fitted.seconds,
        look_alikes=name_look_alikes(fitted.checkpoint, held_out) if is_last else [],
        explained=explained_share(model, held_out.features),
        unnamed_pairs=name_unnamed_pairs(fitted.checkpoint) if is_last else [],
    )


def _previous_model(workspace: Workspace, task: int) -> ModelRecord | None:
    """Return the model to build on. A stale one will do only if it cannot be renewed, lest the project be stuck."""
    store = workspace.store
    store.task(task)
    if unlearned := [earlier for earlier in range(1, task) if not store.model(earlier)]:
        raise CcbmError(
            f"Tasks are learned in order, and task {unlearned[0]} comes before task {task}. "
            f"Run: cc cbm train-task {unlearned[0]}"
        )
    stale = [status.task for status in task_statuses(store) if status.model == "stale"]
    if task - 1 in stale:
        if all(map(workspace.can_retrain, range(stale[0], task))):
            raise CcbmError(f"Task {stale[0]} is stale, and task {task} would build on it. Run: cc cbm train")
        log.warning("Task %d builds on the stale model of task %d, which cannot be renewed.", task, task - 1)
    return store.model(task - 1) if task > 1 else None


def _choose_strategy(store: Store, previous: ModelRecord | None, requested: str | None) -> str:
    """Name the strategy for the task after `previous`. A strategy goes on only from what it left itself."""
    if previous is None:
        return requested or store.settings.learning.strategy
    if requested not in (None, previous.strategy):
        raise CcbmError(
            f"The earlier tasks were learned with {previous.strategy}, which {requested} cannot go on from. "
            f"Leave out --strategy, or learn them all again with: cc cbm train --strategy {requested}"
        )
    return previous.strategy


def _require_strategy(store: Store, name: str, tasks: list[int]) -> Strategy:
    """Return the named strategy, or raise if it cannot learn one of `tasks`."""
    strategy = strategy_named(name, store.settings)
    if not strategy.changes_classes and (changing := [t for t in tasks if not store.task(t).has_images]):
        raise CcbmError(
            f"Task {changing[0]} changes classes without their photos, which {name} cannot do. "
            f"Only {listing(strategies_that(lambda strategy: strategy.changes_classes))} can."
        )
    return strategy
