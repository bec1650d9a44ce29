"""Change the classes without photos. Each change is a task, so it can be served, compared and rolled back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ccbm.cbm.catalogue import Catalogue, CatalogueChange
from ccbm.cbm.strategies import strategies_that
from ccbm.core.names import name_key, phrase_key, tidy
from ccbm.data.examples import check_class_names
from ccbm.errors import CcbmError, listing
from ccbm.history.history import History
from ccbm.history.ownership import with_denials
from ccbm.store.records import TaskRecord
from ccbm.workflow.concepts import ConceptSource, build_banks
from ccbm.workflow.transaction import append_task
from ccbm.workflow.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassStatus:
    """Where one class stands.

    Attributes:
        id: Its place in the ONNX outputs, which never changes.
        name: Its present name.
        task: The task that it came with.
        retired: Whether the model no longer gives this label.
        merged_into: The class that it has become part of, if any.
        without_photos: Whether the latest model knows it by its name and concepts alone.
    """

    id: int
    name: str
    task: int
    retired: bool
    merged_into: str | None
    without_photos: bool = False


def list_classes(history: History) -> list[ClassStatus]:
    catalogue = history.catalogue
    unseen: set[str] = set()
    if any(task.record.by_name or task.record.emptied for task in history.learned):
        unseen.update(history.learned.last.load_checkpoint().classes_without_photos)
    statuses = []
    for class_id, (name, task) in enumerate(zip(catalogue.names, catalogue.tasks, strict=True)):
        merged_into = catalogue.current(name) if catalogue.id_of(name) != class_id else None
        without_photos = not merged_into and name in unseen
        statuses.append(ClassStatus(class_id, name, task, catalogue.is_retired(name), merged_into, without_photos))
    return statuses


# New classes


def add_classes(workspace: Workspace, names: Sequence[str], source: ConceptSource) -> int:
    """Learn classes from their names and concepts, and return the task. A repeat, as after a kill, finishes it."""
    _require_names(names)
    check_class_names(names, "The list of names")
    if len(set(map(name_key, names))) < len(names):
        raise CcbmError(f"Some of these names differ only in case or punctuation: {listing(names, limit=10)}.")
    if source.llm and source.llm.show_photos:
        raise CcbmError("These classes have no photo to show. Leave out --show-photos.")
    classes = list(map(tidy, names))
    history = workspace.history
    is_begun = history and not history.last.model and history.last.record.by_name
    with append_task(workspace):
        if not (is_begun and history.last.record.classes == classes):
            _require_addable(history, classes)
            workspace.store.add_task(TaskRecord(classes=classes, by_name=True))
        build_banks(workspace, len(workspace.history), source)
    return len(workspace.history)


def _require_names(names: Sequence[str]) -> None:
    if not names:
        raise CcbmError("Give the classes as a list of one name or more.")


def _require_addable(history: History, classes: list[str]) -> None:
    settings = history.store.settings
    for name in classes:
        if name in history.catalogue:
            raise CcbmError(f"{name!r} stands for the class {history.catalogue.current(name)}. See: cc classes list")
    if history and not history.last.model:
        raise CcbmError(
            f"Classes are added to the latest model, and task {len(history)} is not learned yet. Run: cc cbm train"
        )
    strategy = history.strategy or settings.learning.strategy
    capable = strategies_that(lambda strategy: strategy.learns_from_few)
    if strategy not in capable:
        raise CcbmError(f"{strategy} cannot learn a class without photos. Only {listing(capable)} can.")
    if settings.backbone and not history:
        raise CcbmError(
            "A separate backbone learns what words mean from photos, and this project has none. "
            "First run: cc tasks add DATA"
        )


# Known classes


def change_classes(workspace: Workspace, action: str, names: Sequence[str], name: str | None = None) -> int:
    """Learn a change as a new task, and return the task. A repeat of the last change, as after a kill, finishes it."""
    _require_names(names)
    history = workspace.history
    with append_task(workspace):
        if not _repeats_last_change(history, action, names, name):
            workspace.store.add_task(TaskRecord(classes=[], change=_plan_change(history, action, names, name)))
    history = workspace.history
    change = history.last.record.change
    if change and change.action == "merge":
        _warn_of_widening(history.earlier, change)
    return len(history)


def _plan_change(history: History, action: str, names: Sequence[str], name: str | None) -> CatalogueChange:
    change = _PLANS[action](history.catalogue, names, name)
    if not history.last.model:
        raise CcbmError(
            f"Classes change in the latest model, and task {len(history)} is not learned yet. Run: cc cbm train"
        )
    if action == "restore":
        _require_own_photos(history, change.classes)
    return change


def _repeats_last_change(history: History, action: str, names: Sequence[str], name: str | None) -> bool:
    last_change = history.last.record.change
    try:
        return last_change is not None and _PLANS[action](history.earlier.catalogue, names, name) == last_change
    except CcbmError:
        return False


def _plan_rename(catalogue: Catalogue, names: Sequence[str], new_name: str | None) -> CatalogueChange:
    old = catalogue.require_active(names[0])
    new = _require_free_name(catalogue, new_name, [old])
    if new == old:
        raise CcbmError(f"The class is called {old} already.")
    return CatalogueChange(action="rename", classes=[old], name=new)


def _plan_merge(catalogue: Catalogue, names: Sequence[str], into: str | None) -> CatalogueChange:
    target = [catalogue.require_active(into)] if into and into in catalogue else []
    classes = list(dict.fromkeys([*target, *map(catalogue.require_active, names)]))
    if len(classes) < 2:
        raise CcbmError("A merge needs two different classes. See: cc classes list")
    name = target[0] if target else _require_free_name(catalogue, into, [])
    return CatalogueChange(action="merge", classes=classes, name=name)


def _plan_retirement(catalogue: Catalogue, names: Sequence[str], _: str | None) -> CatalogueChange:
    classes = list(dict.fromkeys(map(catalogue.require_active, names)))
    if len(classes) == len(catalogue.active):
        raise CcbmError("A model needs one class at least, so not all can be retired.")
    return CatalogueChange(action="retire", classes=classes)


def _plan_restoration(catalogue: Catalogue, names: Sequence[str], _: str | None) -> CatalogueChange:
    classes = list(dict.fromkeys(map(catalogue.current, names)))
    for name in classes:
        if not catalogue.is_retired(name):
            raise CcbmError(f"{name} is not retired. See: cc classes list")
    return CatalogueChange(action="restore", classes=classes)


_PLANS = {"rename": _plan_rename, "merge": _plan_merge, "retire": _plan_retirement, "restore": _plan_restoration}


def _require_free_name(catalogue: Catalogue, name: str | None, allowed_classes: list[str]) -> str:
    if not name or not name_key(name):
        raise CcbmError(f"A class needs a name in words, unlike {name!r}.")
    if name in catalogue and catalogue.current(name) not in allowed_classes:
        raise CcbmError(
            f"The name {name!r} stands for the class {catalogue.current(name)}. See: cc classes merge --help"
        )
    return tidy(name)


def _require_own_photos(history: History, retired: list[str]) -> None:
    """Raise if a class's photos went to other classes while it was retired, since its statistics still count them."""
    catalogue = history.catalogue
    for name in retired:
        for task in history.tasks[catalogue.retired_in[catalogue.id_of(name)] :]:
            if name in task.record.relabelled:
                raise CcbmError(
                    f"Task {task.number} gave photos of {name} to other classes, and they would count twice. "
                    "Add the class again under a new name."
                )


def _warn_of_widening(before: History, merge: CatalogueChange) -> None:
    """Name the bans, denials and added concepts that held for some of the merged classes, and now hold for all."""
    latest = {(e.class_name, phrase_key(e.concept)): e for e in with_denials(before.current_edits, before.answers)}
    holders: dict[tuple[str, str], list[str]] = {}
    for edit in latest.values():
        if edit.class_name in merge.classes:
            holders.setdefault((edit.action, edit.concept), []).append(edit.class_name)
    for (action, concept), names in holders.items():
        if len(names) < len(merge.classes):
            rule = f"The ban of {concept!r}" if action == "ban" else f"The added concept {concept!r}"
            log.warning("%s held for %s, and now bears on all of %s.", rule, listing(names), merge.name)
