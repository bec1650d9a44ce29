"""Learn all pending decisions as one task.

The log names the task before it is begun. Until its model is saved, whatever a fault or a kill left of it is taken
back, so that the decisions are pending again and can be undone.
"""

import logging
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.edits import Edit
from ccbm.cbm.evaluation.metrics import percent
from ccbm.conceptbank.answers.records import Answer
from ccbm.core.progress import track_progress
from ccbm.data.examples import Example
from ccbm.data.folders import rehash_files
from ccbm.errors import listing
from ccbm.store.decisions import Decision, DecisionStore
from ccbm.store.records import TaskExamples, TaskRecord
from ccbm.store.store import Store
from ccbm.workflow.cbm.diff import Comparison, compare_tasks
from ccbm.workflow.cbm.edit import extend_edits, restore_edits
from ccbm.workflow.cbm.own_export import renew_export
from ccbm.workflow.cbm.teach import select_new_answers
from ccbm.workflow.cbm.train import train_task
from ccbm.workflow.review.photos import clear_inboxes
from ccbm.workflow.steps.concepts import ConceptSource, build_banks
from ccbm.workflow.steps.recognition import recognise
from ccbm.workflow.steps.status import require_model
from ccbm.workflow.steps.tasks import add_examples
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

_SOURCE = "a review"


@dataclass(frozen=True)
class Mistake:
    """A photo that a person gave `label`, and to which the new model gives `answer`."""

    path: str
    label: str
    answer: str
    example: Example = field(repr=False)


@dataclass(frozen=True)
class Learned:
    """What learning a review's `decisions` did. `task` is None if they changed nothing, or wait for `cc cbm train`.

    Of the task's `photos`, the model before had `right_before` right, and the new one all but the `mistakes`.
    `accuracy` is that on the earlier tasks' held-out images, before and after. `model` is the export, if renewed.
    """

    decisions: int
    task: int | None = None
    needs_training: bool = False
    photos: int = 0
    right_before: int = 0
    mistakes: list[Mistake] = field(default_factory=list)
    answers: int = 0
    accuracy: tuple[float | None, float | None] = (None, None)
    change: Comparison | None = None
    model: Path | None = None


def is_trained(store: Store) -> bool:
    """Say whether every task has a model. Otherwise decisions join the tasks that wait, and nothing is learned."""
    return store.latest_task() == len(store.tasks()) > 0


def learn_decisions(workspace: Workspace, decisions: DecisionStore, source: ConceptSource) -> Learned:
    """Make one task of the pending decisions, learn it, and renew the export. A repeat finishes what a kill left."""
    store, pending, task = workspace.store, decisions.pending(), decisions.log().learning
    if pending and not is_trained(store):
        _store_decisions(workspace, decisions, pending)
        decisions.remove_unneeded_copies()
        return Learned(len(pending), needs_training=True)
    if pending:
        task = _learn_new_task(workspace, decisions, pending, source) or task
    clear_inboxes(store, decisions)
    decisions.remove_unneeded_copies()
    model = renew_export(workspace)
    if decisions.log().learning:
        decisions.update(learning=None)
    return _summarise(workspace, task, len(pending), model) if task else Learned(len(pending), model=model)


def _learn_new_task(
    workspace: Workspace, decisions: DecisionStore, pending: list[Decision], source: ConceptSource
) -> int | None:
    store, task = workspace.store, len(workspace.store.tasks()) + 1
    decisions.update(learning=task)
    try:
        _store_decisions(workspace, decisions, pending)
        if task not in store.tasks():
            return None
        store.mark_learns_all(task)
        if store.task(task).classes:
            with track_progress(workspace.on_progress, "Choosing concepts", 1, "tasks", "") as advance:
                build_banks(workspace, task, source)
                advance()
        train_task(workspace, task)
    except Exception:
        take_back_unfinished(store, decisions)
        raise
    return task


def take_back_unfinished(store: Store, decisions: DecisionStore) -> None:
    """Remove a task that a review began and did not learn, unless other commands have since added to it."""
    if (task := decisions.log().learning) is None or store.model(task):
        return
    if store.tasks()[-1:] == [task] and not store.is_learned(task) and _is_made_of(store, task, decisions):
        restore_edits(store)
        store.remove_task(task)
    decisions.update(learning=None)


def _is_made_of(store: Store, task: int, decisions: DecisionStore) -> bool:
    record, decided = store.task(task), decisions.log().decisions
    places = {example.location for decision in decided for example in decisions.examples(decision)}
    return (
        not (record.change or record.by_name)
        and set(record.classes) <= {decision.class_name for decision in decided}
        and all(example.location in places for example in store.examples(task).all)
        and all(answer.source == _SOURCE for answer in store.answers(task))
    )


def _store_decisions(workspace: Workspace, decisions: DecisionStore, pending: list[Decision]) -> None:
    """Give what is news among the decisions to the next task to be learned, which may have to be made."""
    store, task = workspace.store, workspace.store.latest_task() + 1
    if examples := _labelled_examples(workspace, decisions, pending):
        add_examples(
            store, sorted({example.label for example in examples}), recognise(store, TaskExamples(examples, []))
        )
    lessons = _of_present_classes(store.catalogue(), [d for d in pending if d.action in ("answer", "ban")])
    answers = [
        Answer(class_name=d.class_name or "", concept=d.concept, yes=d.yes, source=_SOURCE)
        for d in lessons
        if d.action == "answer"
    ]
    if answers := select_new_answers(store, answers):
        store.add_answers(task, answers)
    if bans := _new_bans(store, lessons):
        if task not in store.tasks():
            store.add_tasks([(TaskRecord(classes=[]), TaskExamples([], []))])
        store.save_task(task, (record := store.task(task)).model_copy(update={"bans": record.bans + len(bans)}))
        store.save_edits(extend_edits(store, bans))
    decisions.mark_learned(store.tasks()[-1], pending)


def _labelled_examples(workspace: Workspace, decisions: DecisionStore, pending: list[Decision]) -> list[Example]:
    """List the photos under the label that each was given last, without those that can no longer be learned."""
    catalogue, latest = workspace.store.catalogue(), dict[str, Example]()
    for decision in pending:
        for example in decisions.examples(decision):
            was_labelled = latest.pop(example.key, None) is not None
            if decision.action == "label" or (decision.action == "keep" and was_labelled):
                latest[example.key] = example
    labels = list(dict.fromkeys(example.label for example in latest.values()))
    if retired := [label for label in labels if catalogue.is_retired(label)]:
        log.warning("Passing over the photos of retired classes: %s.", listing(retired))
    names = {}
    for label in labels:  # Two spellings of a new class are one class too.
        catalogue.add(len(workspace.store.tasks()) + 1, [] if label in catalogue else [label])
        names[label] = catalogue.current(label)
    examples = [replace(e, label=names[e.label]) for e in latest.values() if e.label not in retired]
    # A file that now holds another photo must not pass its label on to that.
    lost = {old for old, new in zip(examples, rehash_files(examples), strict=True) if old.key != new.key}
    lost.update(example for embedder in workspace.embedders.image_embedders for example in embedder.gone(examples))
    if lost:
        places = listing(sorted(example.location for example in lost), limit=3)
        log.warning("Passing over photos that have changed or gone since they were labelled: %s.", places)
    return [example for example in examples if example not in lost]


def _of_present_classes(catalogue: Catalogue, lessons: list[Decision]) -> list[Decision]:
    """Put answers and bans under their classes' present names. A rollback may have taken a class away."""
    if unknown := sorted({d.class_name for d in lessons if d.class_name and d.class_name not in catalogue}):
        log.warning("Passing over the answers and bans of classes that are gone: %s.", listing(unknown))
    return [
        lesson.model_copy(update={"class_name": lesson.class_name and catalogue.current(lesson.class_name)})
        for lesson in lessons
        if lesson.class_name not in unknown
    ]


def bans_of(decisions: list[Decision]) -> list[Edit]:
    bans = (Edit(action="ban", concept=d.concept, class_name=d.class_name) for d in decisions if d.action == "ban")
    return list(dict.fromkeys(bans))


def _new_bans(store: Store, lessons: list[Decision]) -> list[Edit]:
    """List the bans that do not stand already. Only an added concept can have lifted one."""
    edits = store.catalogue().update_edit_names(store.edits())
    standing = set(takewhile(lambda edit: edit.action == "ban", reversed(edits)))
    return [ban for ban in bans_of(lessons) if ban not in standing]


def _summarise(workspace: Workspace, task: int, decision_count: int, model: Path | None) -> Learned:
    store, embedder = workspace.store, workspace.embedders.features
    examples = store.examples(task).training
    uncached = set(embedder.missing(examples))
    examples = [example for example in examples if example not in uncached]
    records, answers = {t: require_model(store, t)[1] for t in (task - 1, task)}, []
    for number, record in records.items():
        learned = store.checkpoint(number, record).model
        answers.append([learned.head.classes[i] for i in learned.labels(embedder(examples))] if examples else [])
    before, after = (percent(sum(r.correct[-1][: task - 1]), sum(r.images[: task - 1])) for r in records.values())
    return Learned(
        decisions=decision_count,
        task=task,
        photos=len(examples),
        right_before=sum(example.label == answer for example, answer in zip(examples, answers[0], strict=True)),
        mistakes=[
            Mistake(example.location, example.label, answer, example)
            for example, answer in zip(examples, answers[1], strict=True)
            if answer != example.label
        ],
        answers=len(store.answers(task)),
        accuracy=(before, after),
        change=compare_tasks(store, task - 1, task),
        model=model,
    )
