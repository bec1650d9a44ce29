"""Results go to standard output; progress and notices to standard error."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Never

from tqdm import tqdm

from ccbm.core.progress import Progress
from ccbm.errors import listing

_METER = "{desc}: {n_fmt}/{total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left"
_LOG_SECONDS = 10.0


@dataclass(frozen=True)
class Result:
    """A command's outcome, as a JSON value and as text."""

    value: object
    text: str
    status: int = 0


class Console(logging.Handler):
    """Shows the library's log and progress while it is entered. A terminal gets a meter, a log file lines.

    Each notice is shown once, unless `repeats` is set.
    """

    def __init__(self, as_json: bool, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._as_json = as_json
        self._quiet = quiet
        self.repeats = False
        self._shown_notices: set[str] = set()
        self._meter: tqdm[Never] | None = None
        self._started = self._last_shown = 0.0

    def __enter__(self) -> None:
        if self._quiet:
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        logging.getLogger("ccbm").addHandler(self)
        logging.getLogger("ccbm").setLevel(logging.INFO)

    def __exit__(self, *error: object) -> None:
        logging.getLogger("ccbm").removeHandler(self)
        self._close_meter()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._shown_notices:  # Several stages may meet the same bad file.
            self._shown_notices.update([] if self.repeats else [message])
            tqdm.write(f"note: {message}", file=sys.stderr)

    def progress(self, progress: Progress) -> None:
        if self._quiet or not progress.total:
            return
        now, unit = time.monotonic(), f" {progress.unit}"
        title = f"{progress.stage} on {progress.device}" if progress.device else progress.stage
        if progress.done == 0:
            self._close_meter()
            self._started = self._last_shown = now
            if sys.stderr.isatty():
                self._meter = tqdm(
                    desc=title, total=progress.total, unit=unit, bar_format=f"{_METER} {{bar}}", leave=False
                )
        elif self._meter is not None:
            self._meter.update(progress.done - self._meter.n)
        elif now - self._last_shown > _LOG_SECONDS or progress.done == progress.total:
            self._last_shown = now
            line = tqdm.format_meter(
                progress.done, progress.total, now - self._started, prefix=title, unit=unit, bar_format=_METER
            )
            print(line, file=sys.stderr, flush=True)
        if progress.done == progress.total:
            self._close_meter()

    def _close_meter(self) -> None:
        if self._meter is not None:
            self._meter.close()
            self._meter = None

    def show(self, result: Result) -> None:
        """Print a result as JSON or as text, with escapes for what the terminal cannot encode."""
        text = json.dumps(result.value, indent=2, default=str) if self._as_json else result.text
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines if column < len(line)) for column in range(len(header))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def figure(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{digits}f}{unit}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def name_tasks(tasks: Sequence[int]) -> str:
    return f"task{'s' * (len(tasks) > 1)} {listing(tasks, limit=50)}"
