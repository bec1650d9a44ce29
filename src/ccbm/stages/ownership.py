"""Which class owns which concept, across all of a project's banks."""

from ccbm.cbm.edits import edited
from ccbm.conceptbank.bank import Concept, owned
from ccbm.errors import CcbmError, suggestion
from ccbm.names import name_key
from ccbm.stages.concepts import bank_of
from ccbm.store import Store


def class_named(store: Store, name: str) -> str:
    """The project's spelling of a class."""
    classes = {name_key(known): known for task in store.tasks() for known in store.task(task).classes}
    if name_key(name) not in classes:
        raise CcbmError(f"There is no class {name!r}.{suggestion(name, classes.values())} See: cc status --json")
    return classes[name_key(name)]


def bank_ownership(store: Store, last: int | None = None) -> dict[str, list[str]]:
    """Each class's concepts by the banks, before any edit. A class whose task has no bank is left out."""
    ownership: dict[str, list[str]] = {}
    for task in store.tasks()[:last]:
        if bank := store.bank(task):
            ownership |= owned(bank.concepts, store.task(task).classes)
    return ownership


def listed_concepts(store: Store, task: int | None) -> list[tuple[int, Concept]]:
    """The banks' concepts with their tasks, as later tasks' owners and people's edits leave them."""
    tasks = [number for number in store.tasks() if store.bank(number)] if task is None else [task]
    if not tasks:
        raise CcbmError("No task has concepts yet. Run: cc concepts build")
    owners: dict[str, list[str]] = {}
    for name, own in edited(bank_ownership(store), store.edits()).owned.items():
        for text in own:
            owners.setdefault(text, []).append(name)
    listed = [(number, concept) for number in tasks for concept in bank_of(store, number).concepts]
    for _, concept in listed:
        if concept.kept and concept.text in owners:
            concept.owners = owners[concept.text]
        elif concept.kept:
            concept.verdicts["banned"] = "banned"
    shown = {concept.text for _, concept in listed if concept.kept}
    task_of = {name: number for number in tasks for name in store.task(number).classes}
    for edit in store.edits():
        if edit.action == "add" and edit.class_name in task_of and edit.concept in owners.keys() - shown:
            shown.add(edit.concept)
            listed.append(
                (task_of[edit.class_name], Concept(text=edit.concept, owners=owners[edit.concept], source="edit"))
            )
    return listed
