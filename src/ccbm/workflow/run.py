"""Everything from adding data to the exported model and its report."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.cbm.strategies import strategy_named
from ccbm.errors import CcbmError
from ccbm.store.layout import Item
from ccbm.workflow.cbm.look_alikes import LookAlikes, UnnamedPair
from ccbm.workflow.cbm.own_export import rewrite_export
from ccbm.workflow.cbm.train import train
from ccbm.workflow.steps.concepts import ConceptSource, build_bank, build_banks, propose, request_digest, require_bank
from ccbm.workflow.steps.new_data import NewData
from ccbm.workflow.steps.split import warn_of_held_out
from ccbm.workflow.steps.status import evaluation_of, is_misread, require_model, task_statuses
from ccbm.workflow.steps.tasks import add_tasks, take_back
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSummary:
    """What a run left. `tasks` hold the data that was given. `evaluation` is None when no image could be held out.

    `learned` lists the tasks that this run learned, and is empty if there was nothing to do.
    The fields after it are those of the last one's `TrainingSummary`.
    """

    tasks: list[int]
    source: str
    model: Path
    report: Path
    evaluation: Evaluation | None
    learned: list[int] = field(default_factory=list)
    look_alikes: list[LookAlikes] = field(default_factory=list)
    explained: float | None = None
    unnamed_pairs: list[UnnamedPair] = field(default_factory=list)


def run(workspace: Workspace, new_data: NewData, source: ConceptSource, strategy: str | None) -> RunSummary:
    """Add, learn, export and report. A repeat redoes only what changed."""
    from ccbm.workflow.cbm.report import report_held_out  # Brings in onnx and onnxruntime, which few commands need.

    store = workspace.store
    if strategy:
        strategy_named(strategy, store.settings)  # A slip should not cost the encoding of every photo first.
    added = add_tasks(workspace, new_data)
    warn_of_held_out(store, added.new)
    try:
        _rebuild_misread_banks(workspace, source)
        _renew_banks(workspace, [] if added.new else added.existing, source)
        summaries = train(workspace, strategy, None)
    except CcbmError:
        take_back(store, added)  # Otherwise a failed call would leave a task in the way of the next.
        raise
    model = rewrite_export(workspace)
    report = report_held_out(workspace, store.path(Item.REPORT), model)
    tasks, record = sorted({*added.new, *added.revised}) or added.existing, require_model(store, None)[1]
    origins = (require_bank(store, task).origin for task in reversed(tasks))
    evaluation = evaluation_of(store, record) if any(record.images) else None
    origin, learned = next(filter(None, origins), "earlier tasks"), [summary.task for summary in summaries]
    if not summaries:
        return RunSummary(tasks, origin, model, report, evaluation)
    last = summaries[-1]
    findings = last.look_alikes, last.explained, last.unnamed_pairs
    return RunSummary(tasks, origin, model, report, evaluation, learned, *findings)


def _rebuild_misread_banks(workspace: Workspace, source: ConceptSource) -> None:
    """Choose the concepts of misread photos again, if their source is at hand and the tasks can be learned again."""
    store = workspace.store
    for task in store.tasks():
        bank = store.bank(task)
        if bank and is_misread(bank, store.task(task)) and all(map(workspace.can_retrain, store.tasks()[task - 1 :])):
            if bank.source == "vocabulary":
                build_banks(workspace, task, ConceptSource())
            elif bank.origin in (source.file and source.file.name, source.llm and source.llm.model):
                build_banks(workspace, task, source)
            else:
                log.warning(
                    "Task %d's concepts were chosen by misread photos. To choose them again, name %s with: "
                    "cc concepts build --task %d",
                    *(task, bank.origin, task),
                )


def _renew_banks(workspace: Workspace, repeated: list[int], source: ConceptSource) -> None:
    """Build missing banks, and those of the `repeated` tasks if a named source now proposes something else.

    A learned task gets other concepts only when the run that brought the last task is repeated with other concepts,
    since only that plainly asks for it.
    """
    store, last = workspace.store, workspace.store.tasks()[-1]
    offered = [task for task in repeated if store.task(task).classes and (source.file or source.llm)]
    offered = [task for task in offered if not store.task(task).lost_images]
    candidates = propose(workspace, [task for task in store.tasks() if not store.bank(task) or task in offered], source)
    differing = [
        task
        for task, proposed in candidates.items()
        if (bank := store.bank(task)) is None or bank.request != request_digest(store, proposed)
    ]
    is_asked = last in differing and last in offered and all(map(workspace.can_retrain, range(differing[0], last + 1)))
    for task, proposed in candidates.items():
        if store.bank(task) and store.is_learned(task) and not is_asked:
            if task in differing:
                log.warning("Task %d is learned, and keeps its concepts. See: cc concepts build --help", task)
        elif task in differing or task_statuses(store)[task - 1].bank == "stale":
            build_bank(workspace, task, proposed)
