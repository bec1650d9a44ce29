"""Add classes that have no photo yet, as a task of their own."""

from collections.abc import Sequence

from ccbm.cbm.strategies import strategies_that
from ccbm.core.names import name_key, tidy
from ccbm.data.examples import check_class_names
from ccbm.errors import CcbmError, listing
from ccbm.store.records import TaskExamples, TaskRecord
from ccbm.store.store import Store
from ccbm.workflow.cbm.train import train_task
from ccbm.workflow.steps.concepts import ConceptSource, build_banks
from ccbm.workflow.steps.workspace import Workspace


def add_classes(workspace: Workspace, names: Sequence[str], source: ConceptSource) -> int:
    """Learn classes from their names and concepts, and return the task. A repeat, as after a kill, finishes it."""
    store = workspace.store
    if not names:
        raise CcbmError("Give the classes as a list of one name or more.")
    check_class_names(names, "The list of names")
    if len(set(map(name_key, names))) < len(names):
        raise CcbmError(f"Some of these names differ only in case or punctuation: {listing(names, limit=10)}.")
    if source.llm and source.llm.show_photos:
        raise CcbmError("These classes have no photo to show. Leave out --show-photos.")
    classes, task = list(map(tidy, names)), len(store.tasks())
    if not (task and store.task(task).by_name and store.task(task).classes == classes and not store.model(task)):
        _require_addable(store, classes)
        (task,) = store.add_tasks([(TaskRecord(classes=classes, by_name=True), TaskExamples([], []))])
    try:
        build_banks(workspace, task, source)
        train_task(workspace, task)
    except CcbmError:
        store.remove_task(task)
        raise
    return task


def _require_addable(store: Store, classes: list[str]) -> None:
    catalogue, last, first = store.catalogue(), len(store.tasks()), store.model(1)
    if taken := [name for name in classes if name in catalogue]:
        raise CcbmError(f"{taken[0]!r} stands for the class {catalogue.current(taken[0])}. See: cc classes list")
    if last and not store.model(last):
        raise CcbmError(f"Classes are added to the latest model, and task {last} is not learned yet. Run: cc cbm train")
    strategy = first.strategy if first else store.settings.learning.strategy
    if strategy not in (capable := strategies_that(lambda strategy: strategy.learns_from_few)):
        raise CcbmError(f"{strategy} cannot learn a class without photos. Only {listing(capable)} can.")
    if store.settings.backbone and not last:
        raise CcbmError(
            "A separate backbone learns what words mean from photos, and this project has none. "
            "First run: cc tasks add DATA"
        )
