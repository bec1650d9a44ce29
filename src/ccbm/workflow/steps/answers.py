"""The answers that stand in a project, under its classes' present names."""

from collections.abc import Sequence

from ccbm.cbm.edits import Edit
from ccbm.conceptbank.answers.records import Answer, standing_answers
from ccbm.core.names import phrase_key
from ccbm.store.store import Store


def current_answers(store: Store, last: int | None = None) -> list[Answer]:
    """Return the answers that stand after task `last`, by default after all, about the classes then in use.

    A merged class has the answers of its parts. Where those disagree it has the no, until it is asked again.
    """
    catalogue, batches = store.catalogue(last), {task: store.answers(task) for task in store.tasks()[:last]}
    stored_names = {answer.class_name for answers in batches.values() for answer in answers}
    names = {n: catalogue.current(n) for n in stored_names if n in catalogue and not catalogue.is_retired(n)}
    merged_in = {name: catalogue.merged_in.get(catalogue.id_of(name), 0) for name in names}
    of_parts: list[Answer] = []
    of_classes: list[Answer] = []
    for task, answers in batches.items():
        for answer in (answer for answer in answers if answer.class_name in names):
            (of_parts if task < merged_in[answer.class_name] else of_classes).append(answer)
    noes_last = sorted(standing_answers(of_parts), key=lambda answer: not answer.yes)
    return standing_answers(
        answer if name == answer.class_name else answer.model_copy(update={"class_name": name})
        for answer in (*noes_last, *of_classes)
        for name in [names[answer.class_name]]
    )


def with_denials(edits: Sequence[Edit], answers: list[Answer]) -> list[Edit]:
    """Put a ban before `edits` for each no about a class, and leave out the edits that would lift one."""
    denials = {answer.question: answer for answer in answers if answer.photo is None and not answer.yes}
    bans = [Edit(action="ban", concept=answer.concept, class_name=answer.class_name) for answer in denials.values()]
    return bans + [e for e in edits if e.action == "ban" or (e.class_name, None, phrase_key(e.concept)) not in denials]
