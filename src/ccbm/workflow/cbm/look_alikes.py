"""Name the classes that a model still confuses, and what would help."""

from dataclasses import dataclass

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.confusions import Confusion, find_confusions
from ccbm.cbm.memory import FEW_PHOTOS, PRIOR_IMAGES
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
    pairs = [pair for c in confusions if c.lacks_concepts for pair in (c.labels, c.labels[::-1])]
    found = _find_phrases(workspace, task, checkpoint, pairs)
    for confusion in confusions:
        both_ways = confusion.labels, confusion.labels[::-1]
        concepts = {classes[pair[0]]: found[pair] for pair in both_ways if found.get(pair)}
        names, advice = [classes[label] for label in confusion.labels], _advise(checkpoint, confusion, concepts)
        named.append(LookAlikes(names, confusion.mistakes, confusion.images, advice, concepts))
    return named


def _advise(checkpoint: Checkpoint, confusion: Confusion, concepts: dict[str, list[str]]) -> list[str]:
    classes, counts, advice = checkpoint.model.head.classes, checkpoint.memory.counts, []
    if few := [f"{classes[n]} ({counts[n]} so far)" for n in confusion.labels if counts[n] < FEW_PHOTOS]:
        advice.append(f"Add photos of {' and '.join(few)}.")
    if confusion.lacks_concepts:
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


def _find_phrases(
    workspace: Workspace, task: int, checkpoint: Checkpoint, pairs: list[tuple[int, int]]
) -> dict[tuple[int, int], list[str]]:
    """Find, for each pair of labels, the phrases that would help to tell the first from the second.

    They come from the vocabulary if that is a source, and otherwise from the banks. They are never added unasked: on
    groceries, most of the vocabulary's were false, and they gained a fifth of a point.
    """
    store, embedders, memory, model = workspace.store, workspace.embedders, checkpoint.memory, checkpoint.model
    if not pairs or memory.cross_scatter is not None:  # A backbone's statistics cannot be compared with words.
        return {}
    classes, banks = model.head.classes, [require_bank(store, number) for number in range(1, task + 1)]
    evidence = Evidence(classes, np.arange(len(classes)), memory.means, embedders.texts, embedders.sentences)
    labels = sorted({label for label, _ in pairs})
    if any(bank.source == "vocabulary" for bank in banks):
        ranked = suggest_phrases(evidence, labels)
    else:
        banked = [c.text for bank in banks for c in bank.concepts if c.verdicts.keys() <= {"unassigned"}]
        ranked = rank_offers(evidence, {classes[label]: banked for label in labels}, [])
    edits = with_denials(store.catalogue(task).update_edit_names(store.edits()), current_answers(store, task))
    bans = {(edit.class_name, phrase_key(edit.concept)) for edit in edits if edit.action == "ban"}
    owned, covariance = kept_concepts(model.bottleneck, model.head), memory.within(PRIOR_IMAGES)

    def find_phrases(label: int, rival: int) -> list[str]:
        name = classes[label]
        likely = ranked[name][:_DEPTH]
        allowed = [text for text in likely if bans.isdisjoint({(name, phrase_key(text)), (None, phrase_key(text))})]
        offsets = [memory.means[label] - memory.means[rival]]
        return choose_contrasts(embedders.texts, covariance, owned[name], allowed, offsets)

    return {pair: find_phrases(*pair) for pair in pairs}
