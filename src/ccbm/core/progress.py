"""How long jobs report their progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_SECONDS_BEFORE_BAR = 2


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


class ProgressBars:
    """The callback of a Python program that gives none. In a notebook or a terminal, a long stage gets a bar."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        if progress.done == 0:
            self._close()
            if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
                from tqdm import tqdm

                unit = f" {progress.unit}"
                self._bar = tqdm(
                    desc=progress.stage, total=progress.total, unit=unit, leave=False, delay=_SECONDS_BEFORE_BAR
                )
        if self._bar is not None:
            self._bar.update(progress.done - self._bar.n)
        if progress.done == progress.total:
            self._close()

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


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
