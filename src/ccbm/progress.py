"""How long jobs report their progress."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of one stage are finished. Each stage begins with `done == 0`."""

    stage: str
    done: int
    total: int
    unit: str
    device: str = ""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The callback for callers who want no progress."""
