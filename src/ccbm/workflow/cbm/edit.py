"""Ban a concept, or add one to a class. The latest model is refitted from its statistics, without photos."""

import logging
from dataclasses import dataclass

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import Edit
from ccbm.cbm.evaluation.diff import class_weights, diff_models
from ccbm.cbm.strategies import strategy_named
from ccbm.core.names import phrase_key, tidy
from ccbm.errors import CcbmError, suggestion
from ccbm.store import Store
from ccbm.store.records import with_row
from ccbm.workflow.cbm.diff import Comparison, comparison
from ccbm.workflow.cbm.measure import measure
from ccbm.workflow.cbm.training_data import rules_for
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.ownership import bank_ownership, edited_ownership

log = logging.getLogger(__name__)

_LONGEST_PHRASE = 100


@dataclass(frozen=True)
class EditSummary:
    """`task` is the one whose model was refitted, with the `change`. Before anything is learned there is none."""

    edit: str
    task: int | None
    change: Comparison | None


def _latest(store: Store) -> int:
    return max((task for task in store.tasks() if store.model(task)), default=0)


def _spellings(store: Store) -> dict[str, str]:
    """The project's spelling of each concept; the model's own comes first."""
    texts = [text for own in bank_ownership(store).values() for text in own] + [e.concept for e in store.edits()]
    if record := store.model(_latest(store)):
        texts += record.values["bottleneck.concepts"]
    return {phrase_key(text): text for text in texts}


def _weighted(store: Store, class_name: str) -> dict[str, float]:
    """A paper's head weights concepts that the class does not own."""
    task = _latest(store)
    record = store.model(task)
    return class_weights(store.checkpoint(task, record).model).get(class_name, {}) if record else {}


def ban_concept(store: Store, models: Embedders, concept: str, class_name: str | None) -> EditSummary:
    known = _spellings(store)
    if phrase_key(concept) not in known:
        raise CcbmError(f"There is no concept {concept!r}.{suggestion(concept, known.values())} See: cc concepts list")
    catalogue = store.catalogue()
    name = None if class_name is None else catalogue.current(class_name)
    edit = Edit(action="ban", concept=known[phrase_key(concept)], class_name=name)
    ownership = edited_ownership(store).owned
    if (
        name in ownership
        and edit not in catalogue.translated(store.edits())
        and edit.concept not in ownership[name]
        and edit.concept not in _weighted(store, name)
    ):
        raise CcbmError(f"{edit.concept!r} is not a concept of {name}. See: cc concepts list")
    return _apply(store, models, edit)


def add_concept(store: Store, models: Embedders, concept: str, class_name: str) -> EditSummary:
    catalogue = store.catalogue()
    name, text, key = catalogue.current(class_name), tidy(concept), phrase_key(concept)
    if not any(char.isalnum() for char in text) or len(text) > _LONGEST_PHRASE:
        raise CcbmError(f"A concept is a few words, {_LONGEST_PHRASE} characters at most, unlike {concept!r}.")
    if any(key == phrase_key(known) for known in catalogue.classes):
        raise CcbmError(f"{text!r} is a class name, which explains nothing. Name something that the photos show.")
    if models.texts.cut_short([text]):
        raise CcbmError(f"{text!r} is too long for the encoder, which would read only its start. Shorten it.")
    return _apply(store, models, Edit(action="add", concept=_spellings(store).get(key, text), class_name=name))


def _apply(store: Store, models: Embedders, edit: Edit) -> EditSummary:
    catalogue, edits = store.catalogue(), store.edits()
    first_name = edit.class_name and catalogue.first_names[catalogue.id_of(edit.class_name)]
    stored = edit.model_copy(update={"class_name": first_name})
    edits += [] if edits[-1:] == [stored] else [stored]
    edited_ownership(store, None, edits).checked()
    task = _latest(store)
    record = store.model(task)
    if record is None:
        store.save_edits(edits)
        return EditSummary(str(edit), None, None)
    before = after = store.checkpoint(task, record)
    revised = record
    if record.edits != edits:  # A repeat, as after a kill, must leave the same model.
        own = store.catalogue(task).translated(edits)
        rules = rules_for(models, [], own, record.concepts_per_class, record.seed + task)
        after = strategy_named(record.strategy, store.settings).revise(before, rules)
        rows = with_row(record, *measure(store, task, after))
        revised = record.model_copy(update={"edits": edits} | {name: [*r[:-2], r[-1]] for name, r in rows.items()})
        store.save_edits(edits)
        store.save_model(task, revised, after)
    _warn_if_not_shown(after, edit)
    return EditSummary(str(edit), task, comparison(diff_models(before.model, after.model), record, revised))


def _warn_if_not_shown(checkpoint: Checkpoint, edit: Edit) -> None:
    bottleneck, head = checkpoint.model.bottleneck, checkpoint.model.head
    if edit.action == "add" and edit.class_name in head.classes and len(head.classes) > 1:
        offset = checkpoint.memory.means[head.classes.index(edit.class_name)] - checkpoint.memory.centre
        if bottleneck.rows[bottleneck.concepts.index(edit.concept)] @ offset <= 0:
            log.warning(
                "The encoder sees less of %r in %s than in other classes, so it will mostly count against that class.",
                edit.concept,
                edit.class_name,
            )
