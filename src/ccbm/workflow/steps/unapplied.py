"""Say when a call leaves an argument unapplied, because its work was done before with another."""

import logging
from contextlib import suppress
from functools import partial
from itertools import chain

from ccbm.data.examples import cut_into_tasks
from ccbm.errors import CcbmError, listing
from ccbm.store.store import Store
from ccbm.workflow.steps.concepts import ConceptSource, propose, request_digest, require_bank
from ccbm.workflow.steps.new_data import NewData, read_new_data
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


def warn_of_unused_source(workspace: Workspace, source: ConceptSource) -> None:
    """Name the tasks whose banks were built from other concepts or settings. Every task must have one."""
    store = workspace.store
    banks = {task: require_bank(store, task) for task in store.tasks() if store.task(task).classes}
    if source.llm:  # Asking it would cost what the call is meant to spare.
        differing = [task for task, bank in banks.items() if bank.origin != source.llm.model]
    else:
        tasks = [task for task, bank in banks.items() if source.file or bank.source == "vocabulary"]
        differing = _find_differing(workspace, tasks, source)
    if differing:
        log.warning(
            "These concepts or settings were not applied: task %s has its concepts already. "
            "To replace them, name the task: cc concepts build --task %d, or build_concepts(%d, ...) in Python.",
            *(listing(differing), differing[0], differing[0]),
        )


def _find_differing(workspace: Workspace, tasks: list[int], source: ConceptSource) -> list[int]:
    """List those of the tasks for which a source proposes something, and something else than their banks had."""
    store = workspace.store
    return [
        task
        for task, candidates in propose(workspace, tasks, source).items()
        if not (phrases := candidates.phrases) or phrases.offered or any(phrases.own.values())
        if require_bank(store, task).request != request_digest(store, candidates)
    ]


def warn_of_unused_cut(store: Store, new_data: NewData, tasks: list[int]) -> None:
    """Say if data that came before was then cut into other `tasks` than `new_data` asks for."""
    if (new_data.first, new_data.increment, new_data.seed) == (None, None, None):
        return
    had = [store.task(task).classes for task in tasks if store.task(task).classes]
    cut = partial(cut_into_tasks, first=new_data.first, increment=new_data.increment, seed=new_data.seed)
    with suppress(CcbmError):
        # Most data has its classes in the order of their names, and then need not be read again.
        if cut(sorted(chain.from_iterable(had))) == had or cut(read_new_data(store, new_data)[0]) == had:
            return
    log.warning(
        "first, increment and seed were not applied: the data's classes are in task %s already.", listing(tasks)
    )
