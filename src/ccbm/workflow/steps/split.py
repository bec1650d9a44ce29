"""Divide a task's examples into those to learn from, to validate on and to measure on."""

from dataclasses import dataclass

from ccbm.data.examples import Example, split_validation, usable
from ccbm.store.records import MeasuredOn, TaskExamples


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


def split_task(classes: list[str], examples: TaskExamples) -> TaskSplit:
    # Ordered by content, so that neither file names nor the order of rows can change the model.
    training, test = sorted(usable(examples.training), key=lambda example: example.key), usable(examples.test)
    return TaskSplit(classes, *split_validation(training), test, "test" if test else "validation")
