"""How long jobs report their progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A stage's progress: `done` of `total` units are finished. Each stage begins with `done == 0`."""

    stage: str
    done: int
    total: int
    unit: str
    device: str = ""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The callback for callers who want no progress."""


@contextmanager
def track_progress(
    on_progress: OnProgress, stage: str, total: int, unit: str, device: str = "cpu"
) -> Iterator[Callable[[], None]]:
    """Report a stage, and yield the function to call after each unit. A stage that ends early is closed there."""
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1
        on_progress(Progress(stage, done, total, unit, device))

    on_progress(Progress(stage, 0, total, unit, device))
    yield advance
    if done < total:
        on_progress(Progress(stage, done, done, unit, device))
