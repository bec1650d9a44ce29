"""Which class owns which concept, across all of a project's banks."""

from ccbm.cbm.edits import Edit, Ownership, apply_edits
from ccbm.conceptbank.bank import Concept, concepts_by_class
from ccbm.errors import CcbmError
from ccbm.store.store import Store
from ccbm.workflow.steps.concepts import require_bank


def bank_ownership(store: Store, last: int | None = None) -> dict[str, list[str]]:
    """List each class's concepts by the banks, before any edit. Retired classes and those without a bank are out."""
    catalogue = store.catalogue(last)
    ownership: dict[str, list[str]] = {}
    for task in store.tasks()[:last]:
        bank = store.bank(task)
        for name, texts in concepts_by_class(bank.concepts, store.task(task).classes).items() if bank else ():
            if not catalogue.is_retired(name):
                current_name = catalogue.current(name)
                ownership[current_name] = list(dict.fromkeys([*ownership.get(current_name, []), *texts]))
    return ownership


def edited_ownership(store: Store, last: int | None = None, edits: list[Edit] | None = None) -> Ownership:
    """List each class's concepts after `edits`, by default the project's."""
    return apply_edits(bank_ownership(store, last), store.catalogue(last).update_edit_names(edits or store.edits()))


def list_concepts(store: Store, task: int | None) -> list[tuple[int, Concept]]:
    """List the banks' concepts with their tasks, as later tasks' owners and people's edits leave them."""
    tasks = [number for number in store.tasks() if store.bank(number)] if task is None else [task]
    if not tasks:
        raise CcbmError("No task has concepts yet. Run: cc concepts build")
    catalogue = store.catalogue()
    owners: dict[str, list[str]] = {}
    for name, texts in edited_ownership(store).owned.items():
        for text in texts:
            owners.setdefault(text, []).append(name)
    listed = [(number, concept) for number in tasks for concept in require_bank(store, number).concepts]
    for _, concept in listed:
        if concept.kept and concept.text in owners:
            concept.owners = owners[concept.text]
        elif concept.kept and all(map(catalogue.is_retired, concept.owners)):
            concept.verdicts["unassigned"] = "its classes are retired"
        elif concept.kept:
            concept.verdicts["banned"] = "banned"
    listed_texts = {concept.text for _, concept in listed if concept.kept}
    task_of = {name: number for number in tasks for name in store.task(number).classes}
    for edit in store.edits():
        if edit.action == "add" and edit.class_name in task_of and edit.concept in owners.keys() - listed_texts:
            listed_texts.add(edit.concept)
            listed.append(
                (task_of[edit.class_name], Concept(text=edit.concept, owners=owners[edit.concept], source="edit"))
            )
    return listed
