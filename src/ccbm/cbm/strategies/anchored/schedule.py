"""The settings of the anchored solver. One set serves all data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    steps: int = 200
    samples_per_class: int = 32
    head_rate: float = 0.1
    row_rate: float = 0.003
    anchor: float = 3.0
    least_correlation: float = 0.97
    weight_decay: float = 0.005
