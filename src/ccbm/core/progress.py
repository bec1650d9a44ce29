"""How long jobs report their progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ccbm.core.display import Display
from ccbm.core.status_line import StatusLine

_call: ContextVar[ExitStack | None] = ContextVar("call", default=None)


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
    """The callback of a Python program that gives none. In a notebook or a terminal, a long step gets a bar."""

    _display: Display | None = None
    _is_watching = False

    def __init__(self) -> None:
        self.watch_call()

    def __getstate__(self) -> dict[str, object]:
        """Leave the bar out of a pickled project."""
        return {}

    def __call__(self, progress: Progress) -> None:
        self.watch_call()
        if self._display is not None:
            self._display(progress)

    def watch_call(self) -> None:
        """Keep the bar going until the current `public_call` ends, also between the stages that report."""
        call = _call.get()
        if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
            self._display = self._display or Display(StatusLine(in_place=True))
            if call and not self._is_watching:
                self._is_watching = True
                self._display.start()
                call.callback(self._end_call, self._display)

    def _end_call(self, display: Display) -> None:
        display.stop()
        self._display, self._is_watching = None, False


@contextmanager
def public_call() -> Iterator[None]:
    """Mark a call of the Python API. `ProgressBars` go on by themselves until the outermost one ends."""
    with ExitStack() as call:
        if _call.get() is None:
            call.callback(_call.reset, _call.set(call))
        yield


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
