"""Which arguments and settings a task is learned with, and what to say of those that cannot be applied."""

import logging

from ccbm.cbm.strategies import strategy_named
from ccbm.settings import LearningSettings
from ccbm.store.store import Store

log = logging.getLogger(__name__)

_RELEARNING = {
    "concepts_per_class": "cc cbm train-task 1 --concepts-per-class {0}, then cc cbm train. "
    "In Python: train_task(1, concepts_per_class={0}), then train()",
    "strategy": "cc cbm train --strategy {0}. In Python: train(strategy={0!r})",
    "seed": "cc cbm train-task 1, then cc cbm train. In Python: train_task(1), then train()",
    "unnamed": "cc cbm train-task {1}. In Python: train_task({1})",
}


def choose_limit(store: Store, task: int, requested: int | None) -> tuple[int, int | None]:
    """Return a task's `concepts_per_class`, and the setting that it overrides, if any.

    An argument holds for later tasks too, until another is given or the setting is changed.
    """
    learning, previous = store.settings.learning, store.model(task - 1)
    if requested is not None:
        return learning.override(concepts_per_class=requested).concepts_per_class, learning.concepts_per_class
    if previous and not store.task(task).images:  # A change to some classes must not prune the others.
        return previous.concepts_per_class, previous.overridden_setting
    for record in (previous, store.model(task)):
        if record and record.overridden_setting == learning.concepts_per_class:
            return record.concepts_per_class, record.overridden_setting
    return learning.concepts_per_class, None


def warn_of_fixed_split(store: Store, task: int) -> None:
    record = store.task(task)
    is_split = record.images and not (record.test_images or record.learns_all)
    if is_split and store.holds_out(task) != store.settings.learning.hold_out:
        log.warning("Task %d keeps the split that it was first learned with. hold_out applies to new tasks.", task)


def warn_of_unapplied(store: Store, concepts_per_class: int | None) -> None:
    """Name the argument and the settings that differ from the latest model's, when there is nothing to learn."""
    learning, last = store.settings.learning, store.model(store.latest_task())
    if last is None:
        return
    differing = []
    if concepts_per_class is not None or last.overridden_setting != learning.concepts_per_class:
        differing.append(("concepts_per_class", learning.override(concepts_per_class=concepts_per_class)))
    if learning.strategy != LearningSettings().strategy:  # Otherwise an argument may have chosen the model's.
        differing.append(("strategy", learning))
    used = last.model_dump(include={"concepts_per_class", "strategy", "seed"})
    if strategy_named(last.strategy, store.settings).refits_from_statistics:
        used["unnamed"] = store.checkpoint(store.latest_task(), last).model.unnamed is not None
        differing.append(("unnamed", learning))
    for name, settings in [*differing, ("seed", learning)]:
        if (wanted := getattr(settings, name)) != used[name]:
            log.warning(
                "%s = %s was not applied: every task is learned, and the model keeps %s. To learn them again, run: %s",
                *(name, wanted, used[name], _RELEARNING[name].format(wanted, store.latest_task())),
            )
