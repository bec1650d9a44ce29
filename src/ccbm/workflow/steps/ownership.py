"""Which class owns which concept, across all of a project's banks."""

from ccbm.cbm.edits import Edit, Ownership, apply_edits
from ccbm.conceptbank.bank import Concept, concepts_by_class
from ccbm.errors import CcbmError
from ccbm.store import Store
from ccbm.workflow.steps.concepts import require_bank


def bank_ownership(store: Store, last: int | None = None) -> dict[str, list[str]]:
    """Each class's concepts by the banks, before any edit. Retired classes and those without a bank are left out."""
    catalogue = store.catalogue(last)
    ownership: dict[str, list[str]] = {}
    for task in store.tasks()[:last]:
        bank = store.bank(task)
        for name, own in concepts_by_class(bank.concepts, store.task(task).classes).items() if bank else ():
            if not catalogue.is_retired(name):
                now = catalogue.current(name)
                ownership[now] = list(dict.fromkeys([*ownership.get(now, []), *own]))
    return ownership


def edited_ownership(store: Store, last: int | None = None, edits: list[Edit] | None = None) -> Ownership:
    """The same after `edits`, by default the project's."""
    return apply_edits(bank_ownership(store, last), store.catalogue(last).translated(edits or store.edits()))


def listed_concepts(store: Store, task: int | None) -> list[tuple[int, Concept]]:
    """The banks' concepts with their tasks, as later tasks' owners and people's edits leave them."""
    tasks = [number for number in store.tasks() if store.bank(number)] if task is None else [task]
    if not tasks:
        raise CcbmError("No task has concepts yet. Run: cc concepts build")
    catalogue = store.catalogue()
    owners: dict[str, list[str]] = {}
    for name, own in edited_ownership(store).owned.items():
        for text in own:
            owners.setdefault(text, []).append(name)
    listed = [(number, concept) for number in tasks for concept in require_bank(store, number).concepts]
    for _, concept in listed:
        if concept.kept and concept.text in owners:
            concept.owners = owners[concept.text]
        elif concept.kept and all(map(catalogue.is_retired, concept.owners)):
            concept.verdicts["unassigned"] = "its classes are retired"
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
