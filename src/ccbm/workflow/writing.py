"""What surrounds every command that writes to a project: the lock, the upgrade, and the one way to add a task."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ccbm.errors import CcbmError
from ccbm.history.task import Task
from ccbm.store.migrations import is_outdated, migrate_files, save_version
from ccbm.store.records import TaskExamples
from ccbm.workflow.own_export import update_export
from ccbm.workflow.recognition import inspect_task
from ccbm.workflow.train import learn_task
from ccbm.workflow.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def writing(workspace: Workspace, finish_purges: bool = True) -> Iterator[Workspace]:
    """Hold a project against other writers, in the present format and with no purge unfinished."""
    store = workspace.store
    with store.locked():
        workspace.forget_history()
        if is_outdated(store):
            _upgrade(workspace)
        store.register_with_cache()
        if finish_purges and workspace.history.unfinished_purges():
            from ccbm.workflow.purge import resume_purges  # Brings in the reports, which few commands need.

            resume_purges(workspace)
        yield workspace


@contextmanager
def changing(workspace: Workspace, finish_purges: bool = True) -> Iterator[Workspace]:
    """As `writing`, and renew the project's export at the end. A command that is refused may have changed a part."""
    with writing(workspace, finish_purges):
        try:
            yield workspace
        except CcbmError:
            with suppress(CcbmError):
                _update_export_and_say(workspace)
            raise
        _update_export_and_say(workspace)


@contextmanager
def append_task(workspace: Workspace) -> Iterator[None]:
    """Learn the task that the block adds, and renew the export. If anything fails, take the task back.

    Every command that adds a task and learns it comes through here, while it holds the project. A task that has to wait
    for others stays unlearned, and a block that adds several learns them itself. One that a kill left unlearned is
    finished by a repeat, whose block then adds nothing.
    """
    count = len(workspace.history)
    drafts = {task.number: task.examples for task in workspace.history if not task.is_learned}
    try:
        yield
        history = workspace.history
        if len(history.learned) == len(history) - 1 and _can_finish(history.last, count):
            learn_task(workspace, len(history))
    except Exception:
        _take_back(workspace, count, drafts)
        raise
    _update_export_and_say(workspace)


def _can_finish(task: Task, count: int) -> bool:
    """Say whether a task is the command's to learn. Photos that came before the command wait for `cc cbm train`."""
    return task.bank is not None and (task.number > count or not task.record.has_images)


def _take_back(workspace: Workspace, count: int, drafts: dict[int, TaskExamples]) -> None:
    """Leave `count` tasks, with the examples that the `drafts` had, unless some of the change is learned by now."""
    history = workspace.history
    added = history.tasks[count:]
    revised = [task for task in map(history.task, drafts) if task.examples != drafts[task.number]]
    if any(task.is_learned for task in [*revised, *added]):
        return
    for task in reversed(added):
        workspace.store.remove_task(task.number)
    for task in revised:
        workspace.store.revise_task(task.number, task.examples, drafts[task.number])


def _update_export_and_say(workspace: Workspace) -> None:
    path = update_export(workspace)
    if path:
        log.info("Wrote %s again.", path)


def _upgrade(workspace: Workspace) -> None:
    """Bring a project to the present format. The version is written last, so a repeat finishes what a kill left."""
    store = workspace.store
    for owner, number in store.every_task():
        inspect_task(workspace.embedders, Task(owner, number), {})
    history = workspace.history
    for task in history:
        if task.record.relabelled and not (task.record.purged or task.examples.corrections):
            earlier = history.up_to(task.number - 1)
            corrections = earlier.find_corrections(task.examples, earlier.tasks_with(task.examples.keys))
            store.save_examples(task.number, replace(task.examples, corrections=corrections))
    migrate_files(store)
    save_version(store)
