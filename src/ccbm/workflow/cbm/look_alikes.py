"""Name the classes that a model still confuses, and what would help."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.confusions import Confusion, find_confusions
from ccbm.cbm.memory import PRIOR_IMAGES
from ccbm.cbm.strategies.anchored.strategy import kept_concepts
from ccbm.conceptbank.contrasts import choose_contrasts
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.matching import rank_offers
from ccbm.conceptbank.sources.vocabulary import suggest_phrases
from ccbm.core.names import phrase_key
from ccbm.errors import listing
from ccbm.workflow.cbm.measure import held_out_images
from ccbm.workflow.steps.answers import current_answers, with_denials
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.workspace import Workspace

_MOST_PAIRS = 10
_FEW_PHOTOS = 10
_DEPTH = 18  # Of the phrases that a class's photos show most. Further down, they are rarely true.


@dataclass(frozen=True)
class LookAlikes:
    """Two `classes`, of whose held-out `images` so many `mistakes` were taken for the other.

    `concepts` has, by class, phrases that would help to tell it from the other. Nobody has checked that they are true.
    """

    classes: list[str]
    mistakes: int
    images: int
    advice: list[str]
    concepts: dict[str, list[str]]


def name_look_alikes(workspace: Workspace, task: int, checkpoint: Checkpoint) -> list[LookAlikes]:
    """List the pairs that the saved model of `task` confuses most."""
    images = held_out_images(workspace.store, task)
    if not images or not (confusions := find_confusions(checkpoint, images)[:_MOST_PAIRS]):
        return []
    classes, named = checkpoint.model.head.classes, []
    find_phrases = _phrase_finder(workspace, task, checkpoint, sorted({n for c in confusions for n in c.labels}))
    for confusion in confusions:
        first, second = confusion.labels
        found = {classes[first]: find_phrases(first, second), classes[second]: find_phrases(second, first)}
        concepts = {name: phrases for name, phrases in found.items() if phrases}
        advice = _advise(checkpoint, confusion, concepts)
        named.append(LookAlikes(list(found), confusion.mistakes, confusion.images, advice, concepts))
    return named


def _advise(checkpoint: Checkpoint, confusion: Confusion, concepts: dict[str, list[str]]) -> list[str]:
    classes, counts, advice = checkpoint.model.head.classes, checkpoint.memory.counts, []
    if few := [f"{classes[n]} ({counts[n]} so far)" for n in confusion.labels if counts[n] < _FEW_PHOTOS]:
        advice.append(f"Add photos of {' and '.join(few)}.")
    if 2 * confusion.avoidable >= confusion.mistakes:
        guesses = "; ".join(f"{listing(map(repr, phrases))} for {name}" for name, phrases in concepts.items())
        advice.append(
            "The encoder tells them apart better than their concepts do. Add one that only one of them shows: "
            "cc concepts add PHRASE --class CLASS" + f". If true, these would help: {guesses}." * bool(guesses)
        )
    elif not few:
        advice.append(
            "They are confused without concepts too. Look for wrong labels (cc labels check), add photos like those "
            "that fail (cc labels next DATA), or merge them."
        )
    return advice


def _phrase_finder(
    workspace: Workspace, task: int, checkpoint: Checkpoint, labels: list[int]
) -> Callable[[int, int], list[str]]:
    """Return a function from one of `labels` and a rival to the phrases that would separate them.

    They come from the banks, and from the vocabulary if that is a source. They are never added unasked: on groceries,
    most of the vocabulary's were false, and they gained a fifth of a point.
    """
    store, embedders, memory, model = workspace.store, workspace.embedders, checkpoint.memory, checkpoint.model
    if memory.cross_scatter is not None:  # The statistics are a backbone's, and cannot be compared with words.
        return lambda label, rival: []
    classes, banks = model.head.classes, [require_bank(store, number) for number in range(1, task + 1)]
    evidence = Evidence(classes, np.arange(len(classes)), memory.means, embedders.texts, embedders.sentences)
    banked = [c.text for bank in banks for c in bank.concepts if c.verdicts.keys() <= {"unassigned"}]
    ranked = rank_offers(evidence, {classes[label]: banked for label in labels}, [])
    further = suggest_phrases(evidence, labels) if any(bank.source == "vocabulary" for bank in banks) else {}
    edits = with_denials(store.catalogue(task).update_edit_names(store.edits()), current_answers(store, task))
    bans = {(edit.class_name, phrase_key(edit.concept)) for edit in edits if edit.action == "ban"}
    owned, covariance = kept_concepts(model.bottleneck, model.head), memory.within(PRIOR_IMAGES)

    def find_phrases(label: int, rival: int) -> list[str]:
        name = classes[label]
        likely = (further or ranked)[name][:_DEPTH]
        allowed = [text for text in likely if bans.isdisjoint({(name, phrase_key(text)), (None, phrase_key(text))})]
        offsets = [memory.means[label] - memory.means[rival]]
        return choose_contrasts(embedders.texts, covariance, owned[name], allowed, offsets)

    return find_phrases
