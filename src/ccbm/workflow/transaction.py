"""The one way to add a task and learn it: all of it happens, or the task is taken back."""

from collections.abc import Iterator
from contextlib import contextmanager

from ccbm.history.task import Task
from ccbm.store.records import TaskExamples
from ccbm.workflow.train import learn_task
from ccbm.workflow.workspace import Workspace
from ccbm.workflow.writing import update_export_and_say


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
    update_export_and_say(workspace)


def _can_finish(task: Task, count: int) -> bool:
    """Say whether a task is the command's to learn. Photos that came before the command wait for `cc cbm train`."""
    return task.bank is not None and (task.number > count or not task.record.has_images)


def _take_back(workspace: Workspace, count: int, drafts: dict[int, TaskExamples]) -> None:
    """Leave `count` tasks, with the examples that the `drafts` had. What is learned by now stays as it is."""
    history = workspace.history
    added = history.tasks[count:]
    if any(task.is_learned for task in added):
        return
    for task in reversed(added):
        workspace.store.remove_task(task.number)
    revised = [task for task in map(history.task, drafts) if task.examples != drafts[task.number]]
    if not any(task.is_learned for task in revised):  # A photo may have moved from one of them to another.
        for task in revised:
            workspace.store.revise_task(task.number, task.examples, drafts[task.number])
