"""Show what is going on, so that no step is silent for long."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tqdm import tqdm

from ccbm.core.stages import library_being_imported, stage_listeners
from ccbm.core.status_line import StatusLine

if TYPE_CHECKING:
    from ccbm.core.progress import Progress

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
