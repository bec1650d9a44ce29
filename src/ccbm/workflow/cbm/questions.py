"""Choose the questions that are worth asking."""

from typing import NamedTuple

from ccbm.cbm.evaluation.confusions import find_unnamed_pairs
from ccbm.errors import CcbmError
from ccbm.store.store import Store
from ccbm.workflow.cbm.teaching import banned_pairs, build_answer_table
from ccbm.workflow.steps.answers import current_answers
from ccbm.workflow.steps.workspace import Workspace


class Question(NamedTuple):
    """Whether the photos of a class show a concept."""

    class_name: str
    concept: str


def choose_questions(workspace: Workspace, per_class: int, for_model: bool = False) -> list[Question]:
    """Choose the open questions that help most, for each class whose task has concepts.

    The classes that only unnamed evidence tells apart come first. To a person, a question that only a model has
    answered is still open.
    """
    store = workspace.store
    if per_class < 1:
        raise CcbmError(f"--per-class must be 1 or more, not {per_class}.")
    last = next((task - 1 for task in store.require_tasks() if not store.bank(task)), store.tasks()[-1])
    if not last:
        raise CcbmError("Task 1 has no concepts to ask about yet. Run: cc concepts build")
    answers = current_answers(store, last)
    table = build_answer_table(workspace, last, answers)
    if not table.phrases:
        raise CcbmError("There is no phrase to ask about. Give some with: cc concepts build --task N --from FILE")
    closing = [answer for answer in answers if answer.photo is None and (for_model or not answer.by_model)]
    closed = table.mark([(answer.class_name, answer.concept) for answer in closing]) | banned_pairs(store, table, last)
    return [Question(*pair) for pair in table.rank_questions(closed, per_class, _find_rivals(store, table.classes))]


def _find_rivals(store: Store, classes: list[str]) -> dict[str, str]:
    """Map each of `classes` to the one that the latest model's concepts confuse it with most, the worst first."""
    if not (record := store.model(task := store.latest_task())):
        return {}
    checkpoint, rivals = store.checkpoint(task, record), dict[str, str]()
    for pair in find_unnamed_pairs(checkpoint):
        first, second = (checkpoint.model.head.classes[label] for label in pair.labels)
        if first in classes and second in classes:
            rivals.setdefault(first, second)
            rivals.setdefault(second, first)
    return rivals
