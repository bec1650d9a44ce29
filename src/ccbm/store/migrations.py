"""Bring a project up to the present format before its first change. Any format is read as it is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ccbm.core.files import read_text, write_bytes
from ccbm.settings import FORMAT_VERSION
from ccbm.store.layout import Item
from ccbm.store.records import RollbackRecord
from ccbm.store.rollbacks import extend_history, histories, rollbacks
from ccbm.store.store import Store
from ccbm.store.undone_models import list_models

_VERSION_LINE = re.compile(r"""^[ \t]*["']?format_version["']?[ \t]*=.*\n?""", re.MULTILINE)


@contextmanager
def writing(store: Store) -> Iterator[None]:
    """Hold a project against other writers, and have it in the present format."""
    with store.locked():
        if store.settings.format_version < FORMAT_VERSION or "format_version" not in store.settings.model_fields_set:
            _record_rollbacks(store)
            _save_version(store)
        store.register_with_cache()
        yield


def _record_rollbacks(store: Store) -> None:
    """Give format 1's rollbacks their records, as far back as each follows on the one after it."""
    if models := {model for undone in rollbacks(store) for model in undone.models()}:
        list_models(store.root, models)
    history = histories(store)
    for undone in rollbacks(store):
        if not (tasks := undone.tasks):
            continue
        if tasks != list(range(len(history), len(history) + len(tasks))):
            break
        for task in tasks:
            history.append(extend_history(history[-1], undone.aside, task))
        bases, models_undone = {task: history[task - 1] for task in tasks}, undone.models()
        exported = models_undone[-1][0] if models_undone else None
        undone.save_record(RollbackRecord(task=tasks[0] - 1, bases=bases, models=models_undone, exported=exported))


def _save_version(store: Store) -> None:
    """Change the version alone, so that the user's comments stay. An earlier release then refuses the project."""
    path = store.path(Item.SETTINGS)
    write_bytes(path, f"format_version = {FORMAT_VERSION}\n{_VERSION_LINE.sub('', read_text(path))}\n".encode())
    store.settings = store.settings.model_copy(update={"format_version": FORMAT_VERSION})
