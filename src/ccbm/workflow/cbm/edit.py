"""Ban a concept, or add one to a class. The latest model is refitted from its statistics, without photos."""

import logging
from dataclasses import dataclass

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import Edit
from ccbm.cbm.evaluation.diff import class_weights, diff_models
from ccbm.cbm.strategies import strategy_named
from ccbm.core.names import phrase_key, plain_name, tidy
from ccbm.errors import CcbmError, suggestion
from ccbm.store.records import replace_last_accuracy
from ccbm.store.store import Store
from ccbm.workflow.cbm.diff import Comparison, build_comparison
from ccbm.workflow.cbm.measure import measure
from ccbm.workflow.cbm.options import gather_options
from ccbm.workflow.cbm.training_data import embed_prompts
from ccbm.workflow.steps.answers import current_answers
from ccbm.workflow.steps.ownership import bank_ownership, edited_ownership
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

_LONGEST_PHRASE = 100


@dataclass(frozen=True)
class EditSummary:
    """What an edit did: the `change` to the model of `task`. Both are None before anything is learned."""

    edit: str
    task: int | None
    change: Comparison | None


def _spellings(store: Store) -> dict[str, str]:
    """Map each concept's key to the project's spelling of it. The model's own comes first."""
    texts = [text for concepts in bank_ownership(store).values() for text in concepts] + [
        e.concept for e in store.edits()
    ]
    if record := store.model(store.latest_task()):
        texts += record.values["bottleneck.concepts"]
    return {phrase_key(text): text for text in texts}


def _latest_weights(store: Store, class_name: str) -> dict[str, float]:
    """Return a class's weights. A paper's head also weights concepts that the class does not own."""
    task = store.latest_task()
    record = store.model(task)
    return class_weights(store.checkpoint(task, record).model).get(class_name, {}) if record else {}


def ban_concept(workspace: Workspace, concept: str, class_name: str | None) -> EditSummary:
    return _apply_edit(workspace, plan_ban(workspace.store, concept, class_name))


def plan_ban(store: Store, concept: str, class_name: str | None) -> Edit:
    """Return a ban in the project's own spelling, or raise if there is no such concept to ban."""
    known = _spellings(store)
    if phrase_key(concept) not in known:
        raise CcbmError(f"There is no concept {concept!r}.{suggestion(concept, known.values())} See: cc concepts list")
    catalogue = store.catalogue()
    name = None if class_name is None else catalogue.current(class_name)
    edit = Edit(action="ban", concept=known[phrase_key(concept)], class_name=name)
    ownership = edited_ownership(store).owned
    if (
        name in ownership
        and edit not in catalogue.update_edit_names(store.edits())
        and edit.concept not in ownership[name]
        and edit.concept not in _latest_weights(store, name)
    ):
        raise CcbmError(f"{edit.concept!r} is not a concept of {name}. See: cc concepts list")
    return edit


def find_unfit_concepts(workspace: Workspace, concepts: list[str]) -> dict[str, str]:
    """Say of each phrase that cannot be a concept why not."""
    classes = workspace.store.catalogue().classes
    class_keys, problems = set(map(phrase_key, [*classes, *map(plain_name, classes)])), {}
    for concept, text in zip(concepts, map(tidy, concepts), strict=True):
        if not any(char.isalnum() for char in text) or len(text) > _LONGEST_PHRASE:
            problems[concept] = (
                f"A concept is a few words, {_LONGEST_PHRASE} characters at most, unlike {concept!r:.200}."
            )
        elif phrase_key(text) in class_keys:
            problems[concept] = (
                f"{text!r} is a class name, which explains nothing. Name something that the photos show."
            )
    if rest := [concept for concept in concepts if concept not in problems]:
        for concept in workspace.embedders.texts.cut_short(rest):
            problems[concept] = f"{concept!r} is too long for the encoder, which would read only its start. Shorten it."
    return problems


def add_concept(workspace: Workspace, concept: str, class_name: str) -> EditSummary:
    store = workspace.store
    catalogue = store.catalogue()
    name, text, key = catalogue.current(class_name), tidy(concept), phrase_key(concept)
    if problem := find_unfit_concepts(workspace, [concept]).get(concept):
        raise CcbmError(problem)
    if any(answer.question == (name, None, key) and not answer.yes for answer in current_answers(store)):
        raise CcbmError(f"{text!r} was denied for {name}. To change that answer, run: cc concepts teach FILE")
    return _apply_edit(workspace, Edit(action="add", concept=_spellings(store).get(key, text), class_name=name))


def extend_edits(store: Store, new: list[Edit]) -> list[Edit]:
    """Return the project's edits followed by `new` ones."""
    catalogue, edits = store.catalogue(), store.edits()
    for edit in new:
        stored = edit.model_copy(update={"class_name": edit.class_name and catalogue.first_name(edit.class_name)})
        edits += [] if edits[-1:] == [stored] else [stored]
    return edits


def restore_edits(store: Store) -> None:
    """Give the project the edits that its latest model obeys."""
    if (record := store.model(store.latest_task())) and record.edits != store.edits():
        store.save_edits(record.edits)


def _apply_edit(workspace: Workspace, edit: Edit) -> EditSummary:
    store = workspace.store
    edits, task = extend_edits(store, [edit]), store.latest_task()
    record = store.model(task)
    if record is None:
        store.save_edits(edits)
        return EditSummary(str(edit), None, None)
    before = after = store.checkpoint(task, record)
    revised = record
    if record.edits != edits:  # A repeat, as after a kill, must leave the same model.
        strategy = strategy_named(record.strategy, store.settings)
        options = gather_options(workspace, task, strategy, edits, record.concepts_per_class, record.seed)
        after = strategy.revise(before, embed_prompts(workspace.embedders, options, before.model.bottleneck.concepts))
        accuracy = replace_last_accuracy(record, measure(store, task, after))
        revised = record.model_copy(update={"edits": edits} | accuracy)
        store.save_edits(edits)
        store.save_model(task, revised, after)
    _warn_if_not_shown(after, edit)
    return EditSummary(str(edit), task, build_comparison(diff_models(before.model, after.model), record, revised))


def _warn_if_not_shown(checkpoint: Checkpoint, edit: Edit) -> None:
    bottleneck, head = checkpoint.model.bottleneck, checkpoint.model.head
    if edit.action == "add" and edit.class_name in head.classes and len(head.classes) > 1:
        label = head.classes.index(edit.class_name)
        own = (i for i in np.flatnonzero(head.owned[label]) if bottleneck.concepts[i] == edit.concept)
        if any(bottleneck.rows[i] @ (checkpoint.memory.means[label] - checkpoint.memory.centre) <= 0 for i in own):
            log.warning(
                "The encoder sees less of %r in %s than in other classes, so it will mostly count against that class.",
                edit.concept,
                edit.class_name,
            )
