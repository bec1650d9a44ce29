"""The settings of the anchored solver. One set serves all data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """The head moves at each of the `steps`. The rows, which cost more, move once in `steps_per_row_step`."""

    steps: int = 160
    steps_per_row_step: int = 10
    samples_per_class: int = 32
    head_rate: float = 0.125
    row_rate: float = 0.15
    anchor: float = 3.0
    least_correlation: float = 0.97
    weight_decay: float = 0.005

    def row_steps(self) -> list[range]:
        """Return the head's steps between each two of the rows."""
        steps, size = range(self.steps), self.steps_per_row_step
        return [steps[start : start + size] for start in steps[::size]]

    def rate_factor(self, step: int) -> float:
        """The rates hold for half the run, and then fall to zero."""
        return min(1, 2 - 2 * step / self.steps)
