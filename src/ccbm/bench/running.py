"""Make each run's project, and see the runs through."""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ccbm.bench.plan import START, Plan, claim
from ccbm.bench.record import read_record
from ccbm.bench.results import gather, write_results
from ccbm.cbm.strategies import strategies as concept_strategies
from ccbm.cbm.strategies.language_guided import LanguageGuided
from ccbm.controller.strategies import NETWORK_STRATEGIES
from ccbm.data.embeddings import is_embeddings_file
from ccbm.data.examples import check_seed
from ccbm.errors import CcbmError, suggestion
from ccbm.files import FolderLock
from ccbm.progress import OnProgress, counting, silent
from ccbm.project import Project
from ccbm.stages import selecting
from ccbm.stages.models import Models
from ccbm.store import SETTINGS_FILE, Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Run:
    strategy: str
    seed: int
    folder: Path


def benchmark(
    plan: Plan,
    strategies: Sequence[str],
    seeds: Sequence[int],
    folder: Path,
    jobs: int,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    """Finish each strategy for each seed, and write and return the results. A run that fails stops no other."""
    strategies, seeds, folder = list(dict.fromkeys(strategies)), list(dict.fromkeys(seeds)), folder.resolve()
    learners = concept_strategies(plan.settings)
    for name in strategies:
        if name not in (known := [*learners, *NETWORK_STRATEGIES]):
            raise CcbmError(f"There is no strategy {name!r}.{suggestion(name, known)} Choose from: {', '.join(known)}.")
        if name in NETWORK_STRATEGIES and is_embeddings_file(plan.data):
            raise CcbmError(f"{name} trains a whole network on images, and {plan.data} holds only embeddings.")
    if not strategies:
        raise CcbmError("Name at least one strategy with --strategies.")
    for seed in seeds:
        check_seed(seed)
    if jobs < 1:
        raise CcbmError(f"--jobs must be 1 or more, not {jobs}.")
    described = plan.described()
    sizes = described["protocol"]
    # Strategy by strategy, so that runs at one time have different seeds and none repeats another's cached work.
    runs = [_Run(name, seed, folder / f"seed-{seed}" / name) for name in strategies for seed in seeds]
    folder.mkdir(parents=True, exist_ok=True)
    with FolderLock(folder).held():
        claim(folder, described)
        left = {run: count for run in runs if (count := len(sizes) - len(read_record(run.folder).tasks))}
        for seed in dict.fromkeys(run.seed for run in left):
            start = _start(plan, sizes, seed, folder / f"seed-{seed}" / START, on_progress)
            if any(isinstance(learners.get(name), LanguageGuided) for name in strategies):
                selecting.embed_all(start, Models(start, on_progress))  # Or one run's memory would hold the encoder.
        for run in left:
            _copy_start(run.folder)
        with counting(on_progress, "Running the benchmark", sum(left.values()), "tasks", "") as advance:
            errors = _Workers(min(jobs, max(len(left), 1)), advance).finish(list(left))
        records = {(run.strategy, run.seed): read_record(run.folder) for run in runs if run not in errors}
        failures = [{"strategy": run.strategy, "seed": run.seed, "error": error} for run, error in errors.items()]
        results = gather(records, sizes) | {"failures": failures}
        return write_results(results, folder)


def _start(plan: Plan, sizes: list[int], seed: int, folder: Path, on_progress: OnProgress) -> Store:
    """The seed sets the class order and the learner's draws. All projects share one cache, and the replies."""
    if not (folder / SETTINGS_FILE).exists():
        learning = plan.settings.learning.model_copy(update={"seed": seed})
        Store.create(folder, plan.settings.model_copy(update={"shared": "../..", "learning": learning}))
    project, store = Project(folder, on_progress=on_progress), Store(folder)
    if not store.tasks():
        project.add_tasks(plan.data, plan.test, first=sizes[0], increment=sizes[min(1, len(sizes) - 1)], seed=seed)
    project.build_concepts(file=plan.file, llm=plan.llm)
    return store


def _copy_start(folder: Path) -> None:
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}")
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(folder.with_name(START), draft)
        draft.rename(folder)


class _Workers:
    """Runs `jobs` processes at a time, which share the cores evenly."""

    def __init__(self, jobs: int, advance: Callable[[], None]) -> None:
        self._jobs, self._advance = jobs, advance
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[str]] | None = []

    def finish(self, runs: list[_Run]) -> dict[_Run, str]:
        """Returns why each run that failed did so."""
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                return {run: error for run, error in zip(runs, pool.map(self._run, runs), strict=True) if error}
            finally:
                with self._lock:
                    processes, self._processes = self._processes or [], None
                for process in processes:
                    process.kill()

    def _run(self, run: _Run) -> str | None:
        command = [sys.executable, "-P", "-m", "ccbm.bench.worker", str(run.folder), run.strategy]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = {"OMP_NUM_THREADS": str(max(cores // self._jobs, 1))} if self._jobs > 1 else {}
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with self._lock:
                if self._processes is None:
                    return "interrupted"
                process = subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=output, text=True, env=threads | os.environ
                )
                self._processes.append(process)
            with process:
                errors = [self._take(run, line) for line in process.stdout or []]
            if not process.returncode:
                return (
                    None if read_record(run.folder).evaluation else "no image is held out; give test data with --test"
                )
            output.seek(0)
            last_words = output.read().strip().rpartition("\n")[2]
        return next(filter(None, errors), f"the process ended with status {process.returncode}. {last_words}".strip())

    def _take(self, run: _Run, line: str) -> str | None:
        """Pass on one of a worker's events, and return its error if it is one."""
        event = json.loads(line) if line.startswith('{"') else {}
        with self._lock:
            if "task" in event:
                self._advance()
            if "notice" in event:
                log.warning("%s, seed %d: %s", run.strategy, run.seed, event["notice"])
        return event.get("error")
