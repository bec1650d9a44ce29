"""Change several learned tasks at once, all or none.

They are changed in copies of their folders. One record commits the copies, and from then on any command that writes
puts them in place.
"""

import filecmp
import shutil
from pathlib import Path

from ccbm.core.files import DRAFTS, atomic_write, write_json
from ccbm.store.layout import Item
from ccbm.store.records import RevisionRecord, read_record
from ccbm.store.rollbacks import UndoneTasks
from ccbm.store.store import Store
from ccbm.store.undone_models import list_models, listed_models


class Revision:
    """The copies that one command has made so far. `copies` maps a task's folder to its copy."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.copies: dict[Path, Path] = {}

    @property
    def scratch(self) -> Path:
        """A folder that goes with the copies."""
        return self._store.path(Item.REVISED_TASKS) / "scratch"

    def copy(self, folder: Path) -> Path:
        """Return the copy of a task's folder, which need not exist yet."""
        if folder not in self.copies:
            copy = self._store.path(Item.REVISED_TASKS) / str(len(self.copies))
            copy.mkdir(parents=True)
            for file in folder.glob("[!.]*") if (folder / Item.TASK_RECORD.pattern).exists() else ():
                _copy_file(file, copy)
            self.copies[folder] = copy
        return self.copies[folder]

    def commit(self, record: RevisionRecord) -> None:
        root = self._store.root
        copies = {folder.relative_to(root).as_posix(): copy.name for folder, copy in self.copies.items()}
        _save_record(self._store, record.model_copy(update={"copies": copies}))
        settle_revision(self._store)


def unfinished_revision(store: Store) -> RevisionRecord | None:
    path = store.path(Item.REVISION_RECORD)
    return read_record(RevisionRecord, path) if path.exists() else None


def settle_revision(store: Store) -> None:
    """Put committed copies in place, and delete all others. The record stays only if photos are still to be erased."""
    copies = store.path(Item.REVISED_TASKS)
    record = unfinished_revision(store)
    if record and not record.is_applied:
        store.purged_photos().forget(record.forgotten)
        for folder, name in record.copies.items():
            _put_in_place(copies / name, store.root / folder)
        for number, rollback in record.rollbacks.items():
            UndoneTasks(store, number).save_record(rollback)
            back = {model for model in rollback.models if model[0] not in UndoneTasks(store, number).tasks}
            list_models(store.root, listed_models(store.root) | set(rollback.models) - back)
        store.changes.update(store.layout.task_folders())
        _save_record(store, RevisionRecord(is_applied=True, request=record.request, receipt=record.receipt))
    if copies.exists():
        shutil.rmtree(copies)
    if copies.parent.exists():
        store.remove_unused_parts()
        if not (record and record.receipt):
            end_revision(store)


def end_revision(store: Store) -> None:
    shutil.rmtree(store.path(Item.REVISION_RECORD).parent)


def _save_record(store: Store, record: RevisionRecord) -> None:
    write_json(store.path(Item.REVISION_RECORD), record.model_dump(exclude_defaults=True), indent=None)


def _put_in_place(copy: Path, folder: Path) -> None:
    """Readers hold no lock, so each record follows the files that it names, and what is replaced goes last."""
    records = [item.pattern for item in (Item.TASK_RECORD, Item.MODEL_RECORD, Item.NETWORK_RECORD)]
    files = sorted(copy.iterdir(), key=lambda file: records.index(file.name) if file.name in records else -1)
    for file in files:
        if not ((folder / file.name).exists() and filecmp.cmp(file, folder / file.name, shallow=False)):
            _copy_file(file, folder)
    for file in sorted([*folder.glob("[!.]*"), *folder.glob(f"{DRAFTS}*")], key=lambda file: file.suffix != ".json"):
        if file.is_file() and not (copy / file.name).exists():
            file.unlink()


def _copy_file(file: Path, folder: Path) -> None:
    if file.is_file():
        with atomic_write(folder / file.name) as draft:
            shutil.copyfile(file, draft)
