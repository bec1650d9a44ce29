"""Which class owns which concept, across all of a project's banks."""

from collections.abc import Sequence

from ccbm.cbm.edits import Edit, Ownership, all_concepts, apply_edits
from ccbm.conceptbank.bank import Concept, Source, concepts_by_class
from ccbm.core.names import phrase_key
from ccbm.errors import CcbmError
from ccbm.store.store import Store
from ccbm.workflow.steps.answers import current_answers, with_denials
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


def edited_ownership(store: Store, last: int | None = None, edits: Sequence[Edit] | None = None) -> Ownership:
    """List each class's concepts after the answers about it, and after `edits`, by default the project's."""
    owned, answers = bank_ownership(store, last), [a for a in current_answers(store, last) if a.photo is None]
    spellings = {phrase_key(text): text for text in reversed(all_concepts(owned))}
    for answer in answers:
        if answer.yes and answer.class_name in owned:
            text = spellings.setdefault(phrase_key(answer.concept), answer.concept)
            owned[answer.class_name] = list(dict.fromkeys([*owned[answer.class_name], text]))
    return apply_edits(owned, with_denials(store.catalogue(last).update_edit_names(edits or store.edits()), answers))


def list_concepts(store: Store, task: int | None) -> list[tuple[int, Concept]]:
    """List the banks' concepts with their tasks, as later tasks' owners, answers and edits leave them."""
    tasks = [number for number in store.tasks() if store.bank(number)] if task is None else [task]
    if not tasks:
        raise CcbmError("No task has concepts yet. Run: cc concepts build")
    catalogue = store.catalogue()
    owners: dict[str, list[str]] = {}
    for name, texts in edited_ownership(store).owned.items():
        for text in texts:
            owners.setdefault(text, []).append(name)
    denied = {answer.question for answer in current_answers(store) if not answer.yes}
    listed = [(number, concept) for number in tasks for concept in require_bank(store, number).concepts]
    for _, concept in listed:
        if concept.kept and concept.text in owners:
            concept.owners = owners[concept.text]
        elif concept.kept and all(map(catalogue.is_retired, concept.owners)):
            concept.verdicts["unassigned"] = "its classes are retired"
        elif concept.kept and any((name, None, phrase_key(concept.text)) in denied for name in concept.owners):
            concept.verdicts["banned"] = "denied by an answer"
        elif concept.kept:
            concept.verdicts["banned"] = "banned"
    listed_texts = {concept.text for _, concept in listed if concept.kept}
    task_of = {catalogue.current(name): number for number in tasks for name in store.task(number).classes}
    sources: dict[str, Source] = {edit.concept: "edit" for edit in store.edits() if edit.action == "add"}
    sources |= {
        concept.text: concept.source for bank in map(store.bank, store.tasks()) if bank for concept in bank.kept
    }
    for text, names in owners.items():
        if text not in listed_texts and (homes := [task_of[name] for name in names if name in task_of]):
            listed.append((min(homes), Concept(text=text, owners=names, source=sources.get(text, "answer"))))
    return listed
