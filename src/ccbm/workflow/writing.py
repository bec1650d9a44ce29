"""What surrounds every command that writes to a project: the lock, the upgrade, and the work that a kill left."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ccbm.errors import CcbmError
from ccbm.store.migrations import is_outdated, migrate_files, save_version
from ccbm.workflow.cbm.own_export import renew_export
from ccbm.workflow.steps.recognition import inspect_task
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def writing(workspace: Workspace, finish_purges: bool = True) -> Iterator[Workspace]:
    """Hold a project against other writers, in the present format and with no purge unfinished."""
    store = workspace.store
    with store.locked():
        if is_outdated(store):
            _upgrade(workspace)
        store.register_with_cache()
        if finish_purges and store.unfinished_purges():
            from ccbm.workflow.steps.purging import resume_purges  # Brings in the reports, which few commands need.

            resume_purges(store)
        yield workspace


@contextmanager
def changing(workspace: Workspace, finish_purges: bool = True) -> Iterator[Workspace]:
    """As `writing`, and renew the project's export at the end. A command that is refused may have changed a part."""
    with writing(workspace, finish_purges):
        try:
            yield workspace
        except CcbmError:
            with suppress(CcbmError):
                _renew_and_say(workspace)
            raise
        _renew_and_say(workspace)


def _renew_and_say(workspace: Workspace) -> None:
    if path := renew_export(workspace):
        log.info("Wrote %s again.", path)


def _upgrade(workspace: Workspace) -> None:
    """Bring a project to the present format. The version is written last, so a repeat finishes what a kill left."""
    store = workspace.store
    for owner, task in store.every_task():
        inspect_task(workspace, owner, task, {})
    migrate_files(store)
    save_version(store)
