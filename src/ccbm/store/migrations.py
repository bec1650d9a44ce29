"""Bring a project up to the present format before its first change. Any format is read as it is."""

import re
from contextlib import suppress

from ccbm.core.files import read_text, write_bytes
from ccbm.errors import CcbmError
from ccbm.settings import FORMAT_VERSION
from ccbm.store.layout import Item
from ccbm.store.records import RollbackRecord
from ccbm.store.rollbacks import extend_history, histories, rollbacks
from ccbm.store.store import Store
from ccbm.store.undone_models import list_models

_VERSION_LINE = re.compile(r"""^[ \t]*["']?format_version["']?[ \t]*=.*\n?""", re.MULTILINE)


def is_outdated(store: Store) -> bool:
    return _stored_format(store) < FORMAT_VERSION


def _stored_format(store: Store) -> int:
    return store.settings.format_version if "format_version" in store.settings.model_fields_set else 1


def migrate_files(store: Store) -> None:
    """Make the changes that need no pretrained model."""
    if _stored_format(store) < 2:
        _record_rollbacks(store)
    _protect_copies(store)


def _protect_copies(store: Store) -> None:
    """Format 2 kept photos with their metadata, for anyone to read, and some for longer than they were needed."""
    from ccbm.store.copies import protect_images
    from ccbm.store.decisions import DecisionStore
    from ccbm.store.inboxes import inbox_folders, open_inbox

    DecisionStore(store).remove_unneeded_copies()
    protect_images(path for item in (Item.DECISIONS, Item.COPIES) for path in store.path(item).glob("*"))
    for folder in inbox_folders(store.root):
        with suppress(CcbmError):  # Another account's inbox is mended when its server next starts.
            open_inbox(folder)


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
        undone.save_record(RollbackRecord(task=tasks[0] - 1, bases=bases, models=models_undone))


def save_version(store: Store) -> None:
    """Change the version alone, so that the user's comments stay. An earlier release then refuses the project."""
    path = store.path(Item.SETTINGS)
    write_bytes(path, f"format_version = {FORMAT_VERSION}\n{_VERSION_LINE.sub('', read_text(path))}\n".encode())
    store.settings = store.settings.model_copy(update={"format_version": FORMAT_VERSION})
