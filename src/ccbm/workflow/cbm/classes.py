"""Change the classes. Each change is a task of its own, so it can be served, compared and rolled back."""

from collections.abc import Sequence
from dataclasses import dataclass

from ccbm.cbm.catalogue import Catalogue, CatalogueChange
from ccbm.core.names import name_key, tidy
from ccbm.errors import CcbmError
from ccbm.store.records import TaskRecord
from ccbm.store.store import Store, TaskExamples
from ccbm.workflow.cbm.train import train_task
from ccbm.workflow.steps.embedders import Embedders


@dataclass(frozen=True)
class ClassStatus:
    """`id` is its place in the ONNX outputs, and `task` the one that it came with."""

    id: int
    name: str
    task: int
    retired: bool
    merged_into: str | None


def list_classes(store: Store) -> list[ClassStatus]:
    catalogue = store.catalogue()
    return [
        ClassStatus(own, name, task, catalogue.is_retired(name), catalogue.current(name) if merged else None)
        for own, (name, task) in enumerate(zip(catalogue.names, catalogue.tasks, strict=True))
        for merged in [catalogue.id_of(name) != own]
    ]


def _rename(catalogue: Catalogue, names: Sequence[str], new_name: str | None) -> CatalogueChange:
    old = catalogue.in_use(names[0])
    if (new := _free(catalogue, new_name, [old])) == old:
        raise CcbmError(f"The class is called {old} already.")
    return CatalogueChange(action="rename", classes=[old], name=new)


def _merge(catalogue: Catalogue, names: Sequence[str], into: str | None) -> CatalogueChange:
    target = [catalogue.in_use(into)] if into and into in catalogue else []
    classes = list(dict.fromkeys([*target, *map(catalogue.in_use, names)]))
    if len(classes) < 2:
        raise CcbmError("A merge needs two different classes. See: cc classes list")
    return CatalogueChange(action="merge", classes=classes, name=target[0] if target else _free(catalogue, into, []))


def _retire(catalogue: Catalogue, names: Sequence[str], _: str | None) -> CatalogueChange:
    classes = list(dict.fromkeys(map(catalogue.in_use, names)))
    if len(classes) == len(catalogue.active):
        raise CcbmError("A model needs one class at least, so not all can be retired.")
    return CatalogueChange(action="retire", classes=classes)


def _restore(catalogue: Catalogue, names: Sequence[str], _: str | None) -> CatalogueChange:
    classes = list(dict.fromkeys(map(catalogue.current, names)))
    if active := [name for name in classes if not catalogue.is_retired(name)]:
        raise CcbmError(f"{active[0]} is not retired. See: cc classes list")
    return CatalogueChange(action="restore", classes=classes)


_ACTIONS = {"rename": _rename, "merge": _merge, "retire": _retire, "restore": _restore}


def _free(catalogue: Catalogue, name: str | None, own: list[str]) -> str:
    if not name or not name_key(name):
        raise CcbmError(f"A class needs a name in words, unlike {name!r}.")
    if name in catalogue and catalogue.current(name) not in own:
        raise CcbmError(
            f"The name {name!r} stands for the class {catalogue.current(name)}. See: cc classes merge --help"
        )
    return tidy(name)


def change_classes(store: Store, models: Embedders, action: str, names: Sequence[str], name: str | None = None) -> int:
    """Returns the task. Asked for the last task's change again, as after a kill, it finishes that one."""
    if isinstance(names, str) or not names:
        raise CcbmError("Give the classes as a list of one name or more.")
    last = store.some_tasks()[-1]
    if done := store.task(last).change:
        try:
            repeated = _ACTIONS[action](store.catalogue(last - 1), names, name) == done
        except CcbmError:
            repeated = False
        if repeated:
            if not store.model(last):
                train_task(store, models, last, None, None)
            return last
    change = _ACTIONS[action](store.catalogue(), names, name)
    if not store.model(last):
        raise CcbmError(f"Classes change in the latest model, and task {last} is not learned yet. Run: cc cbm train")
    (task,) = store.add_tasks([(TaskRecord(classes=[], change=change), TaskExamples([], []))])
    try:
        train_task(store, models, task, None, None)
    except CcbmError:
        store.remove_task(task)
        raise
    return task
