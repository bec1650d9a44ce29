"""Change the classes. Each change is a task of its own, so it can be served, compared and rolled back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ccbm.cbm.catalogue import Catalogue, CatalogueChange
from ccbm.core.names import name_key, phrase_key, tidy
from ccbm.errors import CcbmError, listing
from ccbm.store.records import TaskExamples, TaskRecord
from ccbm.store.store import Store
from ccbm.workflow.cbm.train import train_task
from ccbm.workflow.steps.answers import current_answers, with_denials
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassStatus:
    """Where one class stands. `id` is its place in the ONNX outputs, and `task` the one that it came with.

    A class `without_photos` is known to the latest model by its name and concepts alone.
    """

    id: int
    name: str
    task: int
    retired: bool
    merged_into: str | None
    without_photos: bool = False


def list_classes(store: Store) -> list[ClassStatus]:
    catalogue, unseen = store.catalogue(), set(classes_without_photos(store))
    return [
        ClassStatus(class_id, name, task, catalogue.is_retired(name), merged_into, not merged_into and name in unseen)
        for class_id, (name, task) in enumerate(zip(catalogue.names, catalogue.tasks, strict=True))
        for merged_into in [catalogue.current(name) if catalogue.id_of(name) != class_id else None]
    ]


def classes_without_photos(store: Store) -> list[str]:
    """List the classes that the latest model knows by their names and concepts alone."""
    if not any(store.record(task).by_name for task in store.tasks()):
        return []
    record = store.model(task := store.latest_task())
    return store.checkpoint(task, record).classes_without_photos if record else []


def _plan_rename(catalogue: Catalogue, names: Sequence[str], new_name: str | None) -> CatalogueChange:
    old = catalogue.require_active(names[0])
    if (new := _require_free_name(catalogue, new_name, [old])) == old:
        raise CcbmError(f"The class is called {old} already.")
    return CatalogueChange(action="rename", classes=[old], name=new)


def _plan_merge(catalogue: Catalogue, names: Sequence[str], into: str | None) -> CatalogueChange:
    target = [catalogue.require_active(into)] if into and into in catalogue else []
    classes = list(dict.fromkeys([*target, *map(catalogue.require_active, names)]))
    if len(classes) < 2:
        raise CcbmError("A merge needs two different classes. See: cc classes list")
    return CatalogueChange(
        action="merge", classes=classes, name=target[0] if target else _require_free_name(catalogue, into, [])
    )


def _plan_retirement(catalogue: Catalogue, names: Sequence[str], _: str | None) -> CatalogueChange:
    classes = list(dict.fromkeys(map(catalogue.require_active, names)))
    if len(classes) == len(catalogue.active):
        raise CcbmError("A model needs one class at least, so not all can be retired.")
    return CatalogueChange(action="retire", classes=classes)


def _plan_restoration(catalogue: Catalogue, names: Sequence[str], _: str | None) -> CatalogueChange:
    classes = list(dict.fromkeys(map(catalogue.current, names)))
    if active := [name for name in classes if not catalogue.is_retired(name)]:
        raise CcbmError(f"{active[0]} is not retired. See: cc classes list")
    return CatalogueChange(action="restore", classes=classes)


_ACTIONS = {"rename": _plan_rename, "merge": _plan_merge, "retire": _plan_retirement, "restore": _plan_restoration}


def _require_free_name(catalogue: Catalogue, name: str | None, allowed_classes: list[str]) -> str:
    if not name or not name_key(name):
        raise CcbmError(f"A class needs a name in words, unlike {name!r}.")
    if name in catalogue and catalogue.current(name) not in allowed_classes:
        raise CcbmError(
            f"The name {name!r} stands for the class {catalogue.current(name)}. See: cc classes merge --help"
        )
    return tidy(name)


def change_classes(workspace: Workspace, action: str, names: Sequence[str], name: str | None = None) -> int:
    """Learn a change as a new task, and return the task. A repeat of the last change, as after a kill, finishes it."""
    store = workspace.store
    if isinstance(names, str) or not names:
        raise CcbmError("Give the classes as a list of one name or more.")
    last = store.require_tasks()[-1]
    if last_change := store.task(last).change:
        try:
            repeated = _ACTIONS[action](store.catalogue(last - 1), names, name) == last_change
        except CcbmError:
            repeated = False
        if repeated:
            if not store.model(last):
                train_task(workspace, last)
            return last
    change = _ACTIONS[action](store.catalogue(), names, name)
    if not store.model(last):
        raise CcbmError(f"Classes change in the latest model, and task {last} is not learned yet. Run: cc cbm train")
    if action == "restore":
        _require_own_photos(store, change.classes)
    (task,) = store.add_tasks([(TaskRecord(classes=[], change=change), TaskExamples([], []))])
    try:
        train_task(workspace, task)
    except CcbmError:
        store.remove_task(task)
        raise
    if action == "merge":
        _warn_of_widening(store, task, change)
    return task


def _require_own_photos(store: Store, retired: list[str]) -> None:
    """Raise if a class's photos went to other classes while it was retired, since its statistics still count them."""
    catalogue = store.catalogue()
    for name in retired:
        for task in store.tasks()[catalogue.retired_in[catalogue.id_of(name)] :]:
            if name in store.record(task).relabelled:
                raise CcbmError(
                    f"Task {task} gave photos of {name} to other classes, and they would count twice. "
                    "Add the class again under a new name."
                )


def _warn_of_widening(store: Store, task: int, merge: CatalogueChange) -> None:
    """Name the bans, denials and added concepts that held for some of the merged classes, and now hold for all."""
    edits = store.catalogue(task - 1).update_edit_names(store.edits())
    holders: dict[tuple[str, str], list[str]] = {}
    latest = {(e.class_name, phrase_key(e.concept)): e for e in with_denials(edits, current_answers(store, task - 1))}
    for edit in latest.values():
        if edit.class_name in merge.classes:
            holders.setdefault((edit.action, edit.concept), []).append(edit.class_name)
    for (action, concept), names in holders.items():
        if len(names) < len(merge.classes):
            rule = f"The ban of {concept!r}" if action == "ban" else f"The added concept {concept!r}"
            log.warning("%s held for %s, and now bears on all of %s.", rule, listing(names), merge.name)
