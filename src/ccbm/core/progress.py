"""How long jobs report their progress, and how it is shown."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Never

from tqdm import tqdm

# Each is told a stage's name, and whether it begins or ends.
stage_listeners: list[Callable[[str, bool], None]] = []


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name a step that may take seconds, such as "Loading the model". Whatever shows progress then shows the name.

    Put it close around a C call that keeps the GIL, since nothing can be written until that call returns.
    """
    listeners = list(stage_listeners)
    for listener in listeners:
        listener(name, True)
    try:
        yield
    finally:
        for listener in listeners:
            listener(name, False)


def library_being_imported(thread: int) -> str | None:
    """Return the library whose import, started by our code, that thread is in the middle of."""
    frame: FrameType | None = sys._current_frames().get(thread)
    library = None
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) != "ccbm":
        if frame.f_code.co_name == "<module>":
            library = package
        frame = frame.f_back
    return library if frame else None


class StatusLine:
    """The line is a tqdm bar, so that notices and other libraries' bars are written around it."""

    def __init__(self, in_place: bool) -> None:
        self.in_place = in_place
        self._bar: tqdm[Never] | None = None

    @property
    def is_visible(self) -> bool:
        return self._bar is not None

    def write(self, text: str, share: float | None = None) -> None:
        """Show `text`. Where it is redrawn in place, a bar that is filled to `share` follows it."""
        if not self.in_place:
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()
            return
        form = "{desc}" if share is None else "{desc} {bar}"
        if self._bar is None:
            self._bar = tqdm(desc=text, total=1, initial=share or 0, bar_format=form, leave=False, dynamic_ncols=True)
        else:
            self._bar.n, self._bar.bar_format = share or 0, form
            self._bar.set_description_str(text)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


_SECONDS_BEFORE_BAR = 2.0
_SECONDS_BETWEEN_LINES = 3.0  # Of a log. That leaves two for a C call that keeps the GIL, and so holds up the next.
_SECONDS_BEFORE_NAME = 1.0  # After so much silence a stage is named as it begins, in case it is such a call.
_TICK_SECONDS = 0.25
_METER = "{n_fmt}/{total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left"


@dataclass
class _OpenStage:
    started: float
    progress: "Progress | None" = None


class Display:
    """A callback that shows the innermost stage, its progress and its elapsed time on standard error.

    Once started it also shows the steps that `stage` names, and a thread keeps it going between reports.
    """

    def __init__(self, line: StatusLine, clock: Callable[[], float] = time.monotonic) -> None:
        self._line, self._clock = line, clock
        self._lock = threading.RLock()
        self._stages: dict[str, _OpenStage] = {}
        self._last_written = self._last_ended = clock()
        self._stop: threading.Event | None = None
        self._watched_thread = 0

    def start(self) -> None:
        with self._lock:
            self._stages.clear()
            self._last_written = self._last_ended = self._clock()
            self._watched_thread, self._stop = threading.get_ident(), threading.Event()
            stage_listeners.append(self._note_stage)
            threading.Thread(target=self._keep_ticking, args=(self._stop,), name="ccbm-progress", daemon=True).start()

    def stop(self) -> None:
        """Clear the line, and from now on write only what is reported."""
        with self._lock:
            if self._stop is not None:
                self._stop.set()
                self._stop = None
                stage_listeners.remove(self._note_stage)
            self._stages.clear()
            self._line.clear()

    def __call__(self, progress: "Progress") -> None:
        title = f"{progress.stage} on {progress.device}" if progress.device else progress.stage
        with self._lock:
            if progress.done == 0:
                self._begin(title)
            self._stages.setdefault(title, _OpenStage(self._clock())).progress = progress
            if progress.done < progress.total:
                self.tick()
                return
            if progress.total and not self._line.in_place:  # A log keeps how each stage went.
                self._write(title)
            self._end(title)

    def write_notice(self, text: str) -> None:
        with self._lock:
            tqdm.write(text, file=sys.stderr)
            self._last_written = self._clock()

    def tick(self) -> None:
        """Write the line if it is due."""
        first = _SECONDS_BEFORE_BAR if self._line.in_place else _SECONDS_BETWEEN_LINES
        self._write_after(_TICK_SECONDS if self._line.is_visible else first)

    def _keep_ticking(self, stop: threading.Event) -> None:
        with suppress(OSError, ValueError):  # Standard error is closed, which is no reason to disturb the work.
            while not stop.wait(_TICK_SECONDS):
                with self._lock:
                    if not stop.is_set():
                        self.tick()

    def _note_stage(self, name: str, begins: bool) -> None:
        with self._lock:
            if not begins:
                self._end(name)
            elif self._stop is not None:
                self._begin(name)
                self._write_after(0 if self._line.is_visible else _SECONDS_BEFORE_NAME)

    def _begin(self, title: str) -> None:
        self._stages.pop(title, None)  # One that an error has left open.
        self._stages[title] = _OpenStage(self._clock())

    def _end(self, title: str) -> None:
        self._stages.pop(title, None)
        self._last_ended = self._clock()
        if self._stop is None:  # Otherwise the next tick replaces the line.
            self._line.clear()

    def _write_after(self, silence: float) -> None:
        with self._lock:
            if self._clock() - self._last_written >= silence:
                self._write(next(reversed(self._stages), None))

    def _write(self, title: str | None) -> None:
        now, current = self._clock(), self._stages[title] if title else _OpenStage(self._last_ended)
        elapsed, share = now - current.started, None
        library = library_being_imported(self._watched_thread) if self._stop else None
        if (progress := current.progress) and progress.done:
            meter = tqdm.format_meter(
                progress.done, progress.total, elapsed, unit=f" {progress.unit}", bar_format=_METER
            )
            title, share = f"{title}: {meter}", progress.done / progress.total
        elif library:
            title = f"{title}: importing {library}" if title else f"Importing {library}"
        elif progress and progress.total > 1:
            title = f"{title}: 0/{progress.total} {progress.unit}"
        self._line.write(f"{title or 'Working'} ({tqdm.format_interval(elapsed)})", share)
        self._last_written = now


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
