"""What the steps of one command share."""

from ccbm.core.progress import OnProgress
from ccbm.store.store import Store
from ccbm.workflow.steps.embed import embed_task
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.scan import TaskScan, scan_task
from ccbm.workflow.steps.split import TaskSplit, split_as_recorded


class Workspace:
    """A project for the length of one command, in which each task is scanned, embedded and split at most once.

    Files may change between commands, so each command gets a new workspace.
    """

    def __init__(self, store: Store, embedders: Embedders, on_progress: OnProgress) -> None:
        self.store, self.embedders, self.on_progress = store, embedders, on_progress
        self._scans: dict[int, TaskScan] = {}
        self._splits: dict[int, TaskSplit] = {}

    def _scan(self, task: int) -> TaskScan:
        if task not in self._scans:
            self._scans[task] = scan_task(self.store, self.embedders, task)
        return self._scans[task]

    def can_retrain(self, task: int) -> bool:
        """Say whether all of a task's images are still on disk or in the cache."""
        return task in self._splits or not (self.store.task(task).lost_images or self._scan(task).lost)

    def split(self, task: int) -> TaskSplit:
        """Return a task's usable examples, all of them in the cache."""
        if task not in self._splits:
            examples = embed_task(self.store, self.embedders, self._scan(task)).examples
            self._splits[task] = split_as_recorded(self.store, task, examples)
            del self._scans[task]
        return self._splits[task]

    def learn_all(self, task: int) -> None:
        """Make corrections of a task's photos, in its record and in the split that is kept here."""
        self._splits[task] = self.split(task).without_validation()
        self.store.mark_learns_all(task)
