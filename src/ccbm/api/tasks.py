"""The methods of `Project` that add tasks and take them back."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from ccbm.api.base import ProjectBase
from ccbm.core.arguments import check_arguments
from ccbm.core.cluster import Cluster
from ccbm.core.files import PathLike, optional_path
from ccbm.data.in_memory import Data, is_path
from ccbm.data.options import ReadOptions
from ccbm.errors import NothingNewError, listing
from ccbm.store.copies import erase_unused_copies
from ccbm.store.rollbacks import rollbacks
from ccbm.workflow.steps.cache import CacheSummary, build_cache
from ccbm.workflow.steps.split import warn_of_held_out
from ccbm.workflow.steps.status import TaskStatus, task_statuses
from ccbm.workflow.writing import changing

if TYPE_CHECKING:
    from ccbm.workflow.purge import Purge
    from ccbm.workflow.rollback import Redo, Rollback


@check_arguments
class TaskMethods(ProjectBase):
    def status(self) -> list[TaskStatus]:
        """Say where each task stands."""
        return task_statuses(self._store)

    def undone_tasks(self) -> list[int]:
        """List the numbers of the tasks that rollbacks have set aside, the latest rollback's first."""
        return [task for undone in rollbacks(self._store) for task in undone.tasks]

    def unfinished_purges(self) -> list[int]:
        """List the tasks, rolled back or not, whose purge was interrupted. The next call that writes finishes it."""
        return sorted({task for _, task in self._store.unfinished_purges()})

    def add_task(self, data: Data, test: Data = None, *, strict: bool = False, **options: Unpack[ReadOptions]) -> int:
        """Add the new classes and photos of `data` as the next task, to be measured on `test`.

        Each is a path, a pair (X, y) of embeddings or images with their labels, a DataFrame or a Hugging Face dataset.
        With `strict`, an image that cannot be used is an error, where it would otherwise be skipped.
        """
        return self.add_tasks(data, test, strict=strict, **options)[-1]

    def add_tasks(
        self,
        data: Data,
        test: Data = None,
        *,
        first: int | None = None,
        increment: int | None = None,
        seed: int | None = None,
        strict: bool = False,
        **options: Unpack[ReadOptions],
    ) -> list[int]:
        """Cut the data into tasks: `first` classes, then `increment` at a time, shuffled if there is a `seed`."""
        from ccbm.api.staging import Staging
        from ccbm.workflow.steps.tasks import add_tasks

        with self._writing() as workspace, Staging(workspace) as staging:
            new_data = staging.data(data, test, strict, options)
            added = add_tasks(workspace, replace(new_data, first=first, increment=increment, seed=seed))
            warn_of_held_out(workspace.store, added.new)
        if not (added.new or added.revised):
            home = f"all belong to task {listing(added.existing)}" if added.existing else "all are purged"
            name = data if is_path(data) else "The data"
            raise NothingNewError(f"{name} has no new class and no new photo: {home}. See: cc status")
        return added.new or sorted(added.revised)

    def remove_task(self, task: int) -> None:
        """Take back the last task, if it is not yet learned. Your own files are not touched."""
        from ccbm.workflow.steps.tasks import remove_task

        with self._writing() as workspace:
            remove_task(workspace.store, task)
            erase_unused_copies(workspace.store)

    def roll_back(self, task: int) -> "Rollback":
        """Make a learned task the last again. The later ones move to the folder `undone`, until a `redo`."""
        from ccbm.workflow.rollback import roll_back

        with self._writing() as workspace:
            return roll_back(workspace, task)

    def redo(self) -> "Redo":
        """Take back the last rollback: its tasks, their edits and the project's export return."""
        from ccbm.workflow.rollback import redo

        with self._writing() as workspace:
            return redo(workspace)

    def purge(
        self,
        task: int,
        *,
        undone: bool = False,
        confirm: Callable[[], bool] | None = None,
        inbox: PathLike | None = None,
    ) -> "Purge":
        """Remove every trace of a task's single images, and say what remains. Your own files are not touched.

        `undone` means the rolled-back task of that number, where the project has another. If the project would lose
        more than the photos, a warning says so first, and `confirm` may still stop the purge.
        `inbox` is a server's inbox to purge too, beside those that the project knows.
        """
        from ccbm.workflow.purge import purge

        with changing(self._workspace(), finish_purges=False) as workspace:
            return purge(workspace.store, task, undone, confirm, optional_path(inbox))

    def build_cache(self, task: int | None = None, *, strict: bool = False, cluster: str | None = None) -> CacheSummary:
        """Precompute embeddings and activations, as other steps do when they need to. `cluster` is Dask's address."""
        workers = None if cluster is None else Cluster(cluster)
        with self._writing() as workspace:
            return build_cache(workspace, task, strict, workers)
