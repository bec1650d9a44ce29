"""Start each run's worker, and pass on what it says."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ccbm.core.threads import core_count

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One strategy with one seed, and the folder of its project."""

    strategy: str
    seed: int
    folder: Path


class Workers:
    """Runs `jobs` processes at a time, which share the cores evenly."""

    def __init__(self, jobs: int, advance: Callable[[], None]) -> None:
        self._jobs, self._advance = jobs, advance
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[str]] | None = []

    def finish(self, runs: list[Run]) -> dict[Run, str]:
        """See the runs through, and return the error of each one that failed."""
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                return {run: error for run, error in zip(runs, pool.map(self._run_worker, runs), strict=True) if error}
            finally:
                with self._lock:
                    processes, self._processes = self._processes or [], None
                for process in processes:
                    process.kill()

    def _run_worker(self, run: Run) -> str | None:
        """Start a run's process and wait for it. Return its error, if it failed."""
        command = [sys.executable, "-P", "-m", "ccbm.bench.worker", str(run.folder), run.strategy]
        threads = {"OMP_NUM_THREADS": str(max(core_count() // self._jobs, 1))} if self._jobs > 1 else {}
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with self._lock:
                if self._processes is None:
                    return "interrupted"
                process = subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=output, text=True, env=os.environ | threads
                )
                self._processes.append(process)
            with process:
                errors = [self._relay_event(run, line) for line in process.stdout or []]
            if not process.returncode:
                return None
            output.seek(0)
            last_line = output.read().strip().rpartition("\n")[2]
        return next(filter(None, errors), f"the process ended with status {process.returncode}. {last_line}".strip())

    def _relay_event(self, run: Run, line: str) -> str | None:
        """Pass on one of a worker's events, and return its error if it is one."""
        event = json.loads(line) if line.startswith('{"') else {}
        with self._lock:
            if "task" in event:
                self._advance()
            if "notice" in event:
                log.warning("%s, seed %d: %s", run.strategy, run.seed, event["notice"])
        return event.get("error")
