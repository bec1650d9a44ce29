"""Turn a project's answers into what a strategy is told."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.edits import all_concepts, ban_mask
from ccbm.cbm.strategy import Strategy
from ccbm.cbm.training_task import FitOptions, PhotoTargets, Teaching
from ccbm.conceptbank.answers.records import Answer
from ccbm.conceptbank.answers.table import AnswerTable
from ccbm.core.names import phrase_key
from ccbm.data.examples import Example, usable
from ccbm.store.store import Store
from ccbm.workflow.steps.answers import current_answers, with_denials
from ccbm.workflow.steps.centroids import class_centroids
from ccbm.workflow.steps.ownership import bank_ownership
from ccbm.workflow.steps.split import split_as_recorded
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

_UNFIT_TO_ASK = {"length", "unreadable", "class_name", "banned"}


def apply_answers(workspace: Workspace, task: int, strategy: Strategy, options: FitOptions) -> FitOptions:
    """Add to `options` what the answers up to `task` say. Each no becomes a ban that no added concept lifts."""
    answers = current_answers(workspace.store, task)
    if not answers:
        return options
    edits = with_denials(options.edits, answers)
    if not strategy.learns_from_answers:
        log.warning("This strategy does not learn from answers. It only bans the concepts that were denied.")
        return replace(options, edits=edits)
    table = build_answer_table(workspace, task, answers)
    targets = table.targets()
    teaching = Teaching(
        owned=table.choose_concepts(banned_pairs(workspace.store, table, task)),
        class_targets=targets,
        photo_targets=_load_photo_targets(workspace, task, answers, list(targets)),
        covered=table.covered(),
    )
    return replace(options, edits=edits, teaching=teaching)


def build_answer_table(workspace: Workspace, last: int, answers: list[Answer]) -> AnswerTable:
    """Tabulate the classes in use after task `last` against all that was proposed or answered. All have banks."""
    store, catalogue = workspace.store, workspace.store.catalogue(last)
    banked, banks = bank_ownership(store, last), [bank for task in range(1, last + 1) if (bank := store.bank(task))]
    previous = store.model(last - 1)
    texts = [
        *(previous.values["bottleneck.concepts"] if previous else []),  # The first spelling counts.
        *all_concepts(banked),
        *(c.text for bank in banks for c in bank.concepts if _UNFIT_TO_ASK.isdisjoint(c.verdicts)),
        *(answer.concept for answer in answers),
    ]
    spellings: dict[str, str] = {}
    for text in texts:
        spellings.setdefault(phrase_key(text), text)
    proposed = {name: banked[name] for name in catalogue.classes}
    return AnswerTable(
        proposed, class_centroids(workspace, last), list(spellings.values()), workspace.embedders.texts, answers
    )


def banned_pairs(store: Store, table: AnswerTable, last: int) -> NDArray[np.bool_]:
    return ban_mask(table.classes, table.phrases, store.catalogue(last).update_edit_names(store.edits()))


def _load_photo_targets(
    workspace: Workspace, task: int, answers: list[Answer], concepts: list[str]
) -> dict[str, PhotoTargets]:
    """Gather, for each of `concepts`, the answers about photos that the model learns from and that are cached."""
    store, embedder = workspace.store, workspace.embedders.features
    answers = [answer for answer in answers if answer.photo]
    if not answers:
        return {}
    keys, photos = {answer.photo for answer in answers}, dict[str | None, Example]()
    for number in range(1, task + 1):
        examples = store.examples(number)
        if any(example.key in keys for example in examples.training):
            if workspace.can_retrain(number):
                workspace.split(number)  # Embeds what the cache lacks.
            final = split_as_recorded(store, number, examples).final
            photos |= {example.key: example for example in final if example.key in keys}
    for example in embedder.missing(list(photos.values())):
        del photos[example.key]
    features = dict(zip(photos, embedder(list(photos.values())), strict=True))
    new_photos = {example.key for example in usable(store.examples(task).training)}
    new_questions = {answer.question[1:] for answer in store.answers(task)}
    by_concept, catalogue = defaultdict(list), store.catalogue(task)
    for answer in answers:
        if answer.photo in features:
            by_concept[phrase_key(answer.concept)].append(answer)
    return {
        text: PhotoTargets(
            np.stack([features[answer.photo] for answer in group]),
            catalogue.labels([answer.class_name for answer in group]),
            np.array([answer.yes for answer in group], np.float32),
            any(answer.photo in new_photos or answer.question[1:] in new_questions for answer in group),
        )
        for text in concepts
        if (group := by_concept[phrase_key(text)])
    }
