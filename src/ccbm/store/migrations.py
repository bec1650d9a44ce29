"""Bring a project up to the present format before its first change. Any format is read as it is."""

import re
from contextlib import suppress

from ccbm.core.files import read_text, write_bytes
from ccbm.errors import CcbmError
from ccbm.settings import FORMAT_VERSION
from ccbm.store.layout import Item
from ccbm.store.records import AccuracyRow, RollbackRecord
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
    if _stored_format(store) < 3:
        _protect_copies(store)
    _move_waiting_edits(store)
    _shorten_records(store)


def _move_waiting_edits(store: Store) -> None:
    """Give the next task those of `edits.json` that no model obeys yet. Before any model, the file itself counts."""
    obeyed = [model.all_edits or [] for model in map(store.model, store.tasks()) if model]
    if not obeyed:
        return
    edits = store.listed_edits()
    task = len(obeyed) + 1
    waiting = edits[len(obeyed[-1]) :] if edits[: len(obeyed[-1])] == obeyed[-1] else []
    if waiting and task in store.tasks():
        store.update_task(task, edits=waiting, bans=0)
    elif waiting:
        store.add_edits(task, waiting)
    store.path(Item.EDITS).unlink(missing_ok=True)


def _shorten_records(store: Store) -> None:
    """Take out of each learned task's record the accuracies that the earlier tasks' records have too."""
    for read in (store.model, store.network):
        rows: list[AccuracyRow] = []
        for task in store.tasks():
            record = read(task)
            if record is None:
                break
            if record.earlier_accuracies == rows:
                store.save_learned_record(task, record.model_copy(update={"earlier_accuracies": None}))
            rows.append(record.accuracy)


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
    models = {model for undone in rollbacks(store) for model in undone.models()}
    if models:
        list_models(store.root, models)
    history = histories(store)
    for undone in rollbacks(store):
        tasks = undone.tasks
        if not tasks:
            continue
        if tasks != list(range(len(history), len(history) + len(tasks))):
            break
        for task in tasks:
            history.append(extend_history(history[-1], undone.aside, task))
        bases = {task: history[task - 1] for task in tasks}
        undone.save_record(RollbackRecord(task=tasks[0] - 1, bases=bases, models=undone.models()))


def save_version(store: Store) -> None:
    """Change the version alone, so that the user's comments stay. An earlier release then refuses the project."""
    path = store.path(Item.SETTINGS)
    write_bytes(path, f"format_version = {FORMAT_VERSION}\n{_VERSION_LINE.sub('', read_text(path))}\n".encode())
    store.settings = store.settings.model_copy(update={"format_version": FORMAT_VERSION})
