"""Everything from adding data to the exported model and its report."""

from dataclasses import dataclass
from pathlib import Path

from ccbm.cbm.evaluation.metrics import Evaluation
from ccbm.cbm.strategies import strategy_named
from ccbm.errors import CcbmError
from ccbm.store.layout import Item
from ccbm.workflow.cbm.train import train
from ccbm.workflow.steps.concepts import ConceptSource, build_bank, propose, request_digest, require_bank
from ccbm.workflow.steps.status import evaluation_of, require_model, task_statuses
from ccbm.workflow.steps.tasks import NewData, add_tasks
from ccbm.workflow.steps.workspace import Workspace


@dataclass(frozen=True)
class RunSummary:
    """What a run left. `tasks` hold the data that was given. `evaluation` is None when no image could be held out."""

    tasks: list[int]
    source: str
    model: Path
    report: Path
    evaluation: Evaluation | None


def run(workspace: Workspace, new_data: NewData, source: ConceptSource, strategy: str | None) -> RunSummary:
    """Add, learn, export and report. A repeat redoes only what changed."""
    # These bring in onnx and onnxruntime, which few commands need.
    from ccbm.workflow.cbm.export import ExportOptions, export
    from ccbm.workflow.cbm.report import report_held_out

    store = workspace.store
    if strategy:
        strategy_named(strategy, store.settings)  # A slip should not cost the encoding of every photo first.
    added = add_tasks(store, new_data)
    try:
        _renew_banks(workspace, [] if added.new else added.existing, source)
    except CcbmError:
        # Otherwise a mistaken call would leave a task in the way of the next. Replies and cache stay.
        for task in reversed(added.new):
            store.remove_task(task)
        raise
    train(workspace, strategy, None)
    model = export(workspace, store.path(Item.EXPORT), None, ExportOptions())
    report = report_held_out(workspace, store.path(Item.REPORT))
    tasks, record = added.new or added.existing, require_model(store, None)[1]
    origin = require_bank(store, tasks[-1]).origin or "earlier tasks"
    return RunSummary(tasks, origin, model, report, evaluation_of(store, record) if any(record.images) else None)


def _renew_banks(workspace: Workspace, repeated: list[int], source: ConceptSource) -> None:
    """Build missing banks, and those of `repeated` tasks if a named source now proposes something else."""
    store = workspace.store
    for task in filter(workspace.can_retrain, repeated):
        workspace.split(task)  # Notices photos that have changed.
    renewable = [task for task in repeated if store.task(task).classes and not store.task(task).purged]
    tasks = [
        task for task in store.tasks() if not store.bank(task) or (task in renewable and (source.file or source.llm))
    ]
    for task, candidates in propose(workspace, tasks, source).items():
        state, bank = task_statuses(store)[task - 1].bank, store.bank(task)
        if bank is None or state == "stale" or bank.request != request_digest(store, candidates):
            build_bank(workspace, task, candidates)
