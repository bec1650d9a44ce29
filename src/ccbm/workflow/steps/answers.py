"""The answers that stand in a project, under its classes' present names."""

from ccbm.conceptbank.answers.records import Answer, standing_answers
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
