"""One run, in a process of its own so that its memory is its alone: `python -m ccbm.bench.worker PROJECT STRATEGY`.

It writes a line of JSON for each finished task, notice or error.
"""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path

from ccbm.bench.plan import TaskCost, read_run_record, write_run_record
from ccbm.controller.dissection import FEWEST_IMAGES
from ccbm.controller.strategies import NETWORK_STRATEGIES
from ccbm.errors import CcbmError
from ccbm.project import Controller, Project
from ccbm.store.store import Store


def _send_event(**event: object) -> None:
    sys.stdout.write(f"{json.dumps(event)}\n")
    sys.stdout.flush()


class _NoticeSender(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send_event(notice=record.getMessage())


def _measure_peak_megabytes() -> float:
    """Measure the largest resident memory that this process has had."""
    # On Linux, `ru_maxrss` starts from the size of the parent process.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def finish_run(folder: Path, strategy: str) -> None:
    """Learn the tasks that the run's record lacks."""
    import torch  # Before any clock starts.

    torch.optim.Adam([torch.zeros(1)])  # The first optimiser imports for seconds more.
    project = Project(folder)
    store = Store(folder)
    record = read_run_record(folder)
    learner = project.controller if strategy in NETWORK_STRATEGIES else project
    for task in store.tasks()[len(record.tasks) :]:
        summary = learner.train_task(task, strategy=strategy)
        record.evaluation = learner.evaluate(task) if summary.accuracy is not None else None
        costs = {
            "concepts_added": getattr(summary, "new_concepts", None),
            "fidelity": getattr(summary, "validation_fidelity", None),
            "peak_megabytes": _measure_peak_megabytes(),
            "gpu_megabytes": torch.cuda.max_memory_allocated() / 1e6 if torch.cuda.is_available() else None,
            "stored_megabytes": store.stored_size(task) / 1e6,
            "threads": torch.get_num_threads(),
        }
        record.tasks.append(TaskCost.model_validate(asdict(summary) | costs))
        images = sum(record.evaluation.images) if record.evaluation else 0
        if isinstance(learner, Controller) and task == store.tasks()[-1] and images >= FEWEST_IMAGES:
            evolution = learner.report()
            record.retention = evolution.retention
            record.frozen_retention = evolution.frozen_retention
        write_run_record(folder, record)
        _send_event(task=task)


def main() -> int:
    logging.getLogger("ccbm").addHandler(_NoticeSender(logging.WARNING))
    try:
        finish_run(Path(sys.argv[1]), sys.argv[2])
    except (CcbmError, OSError) as error:
        _send_event(error=str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
