"""Take answers about classes and photos, from a file, from a program or from a vision model."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ccbm.cbm.strategies import strategies_that
from ccbm.conceptbank.answers.file import AnswerRow, AnswersFile, read_answers_file
from ccbm.conceptbank.answers.records import Answer, standing_answers
from ccbm.conceptbank.answers.vision import answer_questions
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.core.names import tidy
from ccbm.errors import CcbmError, listing, suggestion
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.cbm.diff import Comparison, compare_tasks
from ccbm.workflow.cbm.edit import find_unfit_concepts
from ccbm.workflow.cbm.questions import choose_questions
from ccbm.workflow.cbm.train import train_task
from ccbm.workflow.steps.answers import current_answers
from ccbm.workflow.steps.photo_index import IndexedPhoto, PhotoIndex
from ccbm.workflow.steps.photos import sample_photos
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TeachingSummary:
    """What teaching did. Of the answers that it got, `yes` and `no`, the new ones are `stored` with `task`.

    `change` is what that task did to the model. It is None while the task is still to be learned.
    """

    yes: int
    no: int
    stored: int
    task: int | None
    change: Comparison | None


def teach_file(workspace: Workspace, file: AnswersFile) -> TeachingSummary:
    """Store a file's answers, all or none, and learn from them if every task is learned."""
    _require_teachable(workspace.store)
    path = file.path
    if not (rows := read_answers_file(path, file.all_yes)):
        raise CcbmError(f"{path} holds no answer. Write yes or no in its column of answers.")
    return _teach_rows(workspace, rows, path.name, path.parent)


def teach_answers(workspace: Workspace, answers: Mapping[tuple[str, str], bool]) -> TeachingSummary:
    """Store a person's answers to questions, as `teach_file` does."""
    _require_teachable(workspace.store)
    rows = []
    for number, (question, yes) in enumerate(answers.items(), start=1):
        if not isinstance(question, tuple) or len(question) != 2 or yes not in (True, False):
            raise CcbmError(
                f"Answer {number} must map (class, concept) to True or False, unlike {question!r}: {yes!r}."
            )
        rows.append(AnswerRow(f"Answer {number}", str(question[0]), None, tidy(str(question[1])), bool(yes)))
    return _teach_rows(workspace, rows, "a person", Path())


def teach_by_model(workspace: Workspace, llm: LanguageModel, per_class: int) -> TeachingSummary:
    """Show a vision model a few photos of each class, and store its answers to the open questions."""
    store = workspace.store
    _require_teachable(store)
    questions = choose_questions(workspace, per_class, for_model=True)
    photos = sample_photos(store, [question.class_name for question in questions]) if llm.show_photos else {}
    replies = answer_questions(llm, questions, photos, store.path(Item.REPLIES), workspace.on_progress)
    answers = [
        Answer(class_name=name, concept=concept, yes=yes, source=llm.model, by_model=True)
        for name, concept, yes in replies
    ]
    return _store_answers(workspace, answers)


def _teach_rows(workspace: Workspace, rows: list[AnswerRow], source: str, folder: Path) -> TeachingSummary:
    store = workspace.store
    unfit = find_unfit_concepts(workspace, list(dict.fromkeys(row.concept for row in rows)))
    if row := next((row for row in rows if row.concept in unfit), None):
        raise CcbmError(f"{row.place}: {unfit[row.concept]}")
    subjects, photos = _find_subjects(store, rows, folder)
    if held_out := [photo.example.location for photo in photos if photo.is_held_out]:
        log.warning(
            "Passing over the answers about %d photos that the model is measured on, such as %s. "
            "To judge it by them, run: cc cbm audit --truth FILE",
            *(len(held_out), held_out[0]),
        )
    taught = [photo.example for photo in photos if not photo.is_held_out]
    if gone := workspace.embedders.features.gone(taught) if taught else []:
        raise CcbmError(
            f"{len(gone)} of the photos are neither on disk nor in the cache, such as {gone[0].location}. "
            "Put them back, or answer about their classes."
        )
    answers = [
        Answer(class_name=subject[0], photo=subject[1], concept=row.concept, yes=row.yes, source=source)
        for row in rows
        if (subject := subjects[row.class_name, row.path])
    ]
    return _store_answers(workspace, answers)


def _find_subjects(
    store: Store, rows: list[AnswerRow], folder: Path
) -> tuple[dict[tuple[str | None, str | None], tuple[str, str | None] | None], list[IndexedPhoto]]:
    """Find the class and the photo's digest for each class and path as written, or None for a held-out photo.

    Also return the photos. An unknown class or path raises.
    """
    catalogue, index = store.catalogue(), PhotoIndex(store) if any(row.path for row in rows) else None
    subjects: dict[tuple[str | None, str | None], tuple[str, str | None] | None] = {}
    photos = []
    for row in rows:
        if (row.class_name, row.path) in subjects:
            continue
        if row.class_name is not None and row.class_name not in catalogue:
            hint = suggestion(row.class_name, catalogue.classes)
            raise CcbmError(f"{row.place}: there is no class {row.class_name!r}.{hint} See: cc classes list")
        if not (index and row.path):
            subjects[row.class_name, row.path] = catalogue.current(row.class_name or ""), None
            continue
        if not (photo := index.find(row.path, folder, row.place)):
            raise CcbmError(f"{row.place}: the project has no photo {row.path!r}. It was never added, or is purged.")
        name = catalogue.current(photo.example.label)
        if row.class_name and catalogue.current(row.class_name) != name:
            raise CcbmError(f"{row.place}: {row.path!r} is a photo of {name}, not of {row.class_name}.")
        subjects[row.class_name, row.path] = None if photo.is_held_out else (name, photo.example.key)
        photos.append(photo)
    return subjects, photos


def explain_unteachable(store: Store) -> str | None:
    """Say why a project cannot learn from answers, if it cannot."""
    capable = strategies_that(lambda strategy: strategy.learns_from_answers)
    if (first := store.model(1)) and first.strategy not in capable:
        return (
            f"This project learned with {first.strategy}, which cannot learn from answers. Only {listing(capable)} can."
        )
    return None


def _require_teachable(store: Store) -> None:
    store.require_tasks()
    if problem := explain_unteachable(store):
        raise CcbmError(problem)


def select_new_answers(store: Store, answers: list[Answer]) -> list[Answer]:
    """Keep the answers that change something, in the form in which they are stored."""
    catalogue = store.catalogue()
    if retired := sorted(name for name in {answer.class_name for answer in answers} if catalogue.is_retired(name)):
        log.warning("Passing over the answers about retired classes: %s.", listing(retired))
    standing = {answer.question: answer for answer in current_answers(store)}
    return [
        answer.model_copy(update={"class_name": catalogue.first_name(answer.class_name)})
        for answer in standing_answers(answers)
        if answer.class_name not in retired and _changes(standing.get(answer.question), answer)
    ]


def _store_answers(workspace: Workspace, answers: list[Answer]) -> TeachingSummary:
    """Give the answers that change something to the next task to be learned, or to a new one that is learned now.

    A repeat, as after a kill, stores nothing twice and finishes that task.
    """
    store, new = workspace.store, select_new_answers(workspace.store, answers)
    yes = sum(answer.yes for answer in answers)
    no = len(answers) - yes
    task, tasks_before = store.latest_task() + 1, store.tasks()
    if new:
        store.add_answers(task, new)
    if task not in store.tasks():
        return TeachingSummary(yes, no, 0, None, None)
    if store.task(task).has_images or task < store.tasks()[-1]:
        return TeachingSummary(yes, no, len(new), task, None)
    try:
        train_task(workspace, task)
    except CcbmError:
        if task not in tasks_before:
            store.remove_task(task)
        raise
    return TeachingSummary(yes, no, len(new), task, compare_tasks(store, task - 1, task))


def _changes(standing: Answer | None, answer: Answer) -> bool:
    if standing is None:
        return True
    return standing.yields_to(answer) and (standing.yes, standing.by_model) != (answer.yes, answer.by_model)
