"""Divide a task's examples into those to learn from, to validate on and to measure on."""

import logging
from dataclasses import dataclass

from ccbm.data.examples import Example, split_validation, usable
from ccbm.store.records import MeasuredOn, TaskExamples
from ccbm.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskSplit:
    """The usable examples of some `classes`. A model is measured on the test data, or else on the validation data."""

    classes: list[str]
    fitting: list[Example]
    validation: list[Example]
    test: list[Example]
    measured_on: MeasuredOn

    @property
    def training(self) -> list[Example]:
        return self.fitting + self.validation

    @property
    def held_out(self) -> list[Example]:
        """The examples that the model is measured on."""
        return self.test if self.measured_on == "test" else self.validation

    @property
    def final(self) -> list[Example]:
        """The examples that the final model learns from. `training` starts with them."""
        return self.training if self.measured_on == "test" else self.fitting

    def without_validation(self) -> "TaskSplit":
        return TaskSplit(self.classes, self.training, [], self.test, "test")


def split_task(classes: list[str], examples: TaskExamples, hold_out: bool = True) -> TaskSplit:
    """Split a task's examples. Without `hold_out`, a task that has no test data is measured on nothing."""
    # Ordered by content, so that neither file names nor the order of rows can change the model.
    training, test = sorted(usable(examples.training), key=lambda example: example.key), usable(examples.test)
    return TaskSplit(classes, *split_validation(training), test, "validation" if hold_out and not test else "test")


def split_as_recorded(store: Store, task: int, examples: TaskExamples) -> TaskSplit:
    """Split a task's examples as its record and the settings say. Corrections are no sample, so none validates."""
    record = store.record(task)
    split = split_task(record.image_classes, examples, store.holds_out(task))
    return split.without_validation() if record.learns_all else split


def warn_of_held_out(store: Store, tasks: list[int]) -> None:
    """Say how many images of new tasks will not be learned from."""
    untested = [task for task in tasks if store.holds_out(task) and not store.record(task).test_images]
    splits = [split_task([], store.examples(task)) for task in untested]
    if held_out := sum(len(split.validation) for split in splits):
        log.warning(
            "There is no test data, so %d of the %d images are held out to measure on, and are not learned from. "
            "To learn from all, give test data, or set hold_out = false under [learning] in ccbm.toml. "
            "In Python: configure(hold_out=False)",
            *(held_out, sum(len(split.training) for split in splits)),
        )
