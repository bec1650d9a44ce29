"""A task's concepts exactly as the user gave them: nothing is filtered, merged by meaning or topped up."""

import numpy as np

from ccbm.conceptbank import filters
from ccbm.conceptbank.bank import Concept, Proposals, Source, concepts_by_class
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.matching import visibility_scores
from ccbm.core.names import phrase_key
from ccbm.errors import CcbmError, listing


def keep_concepts(proposals: Proposals, source: Source, evidence: Evidence, picks_per_class: int) -> list[Concept]:
    """Keep every phrase that the encoder can read and nobody has banned. Equal words are one concept."""
    assigned = _assign_offers(proposals.offered, evidence, picks_per_class)
    concepts: dict[str, Concept] = {}
    for name, phrases in (*proposals.own.items(), *assigned.items()):
        for phrase in phrases:
            concept = concepts.setdefault(phrase_key(phrase), Concept(text=phrase, owners=[], source=source))
            concept.owners += [] if name in concept.owners else [name]
    unreadable = filters.reject_unreadable([concept.text for concept in concepts.values()], evidence)
    banned, earlier = ({phrase_key(text): text for text in own} for own in (evidence.banned, evidence.earlier_concepts))
    for key, concept in concepts.items():
        if concept.text in unreadable:
            concept.verdicts["unreadable"] = unreadable[concept.text]
        elif key in banned:
            concept.verdicts["banned"] = f"banned as {banned[key]!r}"
        elif key in earlier:
            concept.merged_into = earlier[key]
            concept.verdicts["repeat"] = f"the same as {earlier[key]!r} of an earlier task"
    judged = list(concepts.values())
    if lacking := [name for name, texts in concepts_by_class(judged, evidence.classes).items() if not texts]:
        raise CcbmError(f"No concept is left for {listing(lacking)}. Give each class one, or leave out --exact.")
    return judged


def _assign_offers(offered: dict[str, list[str]], evidence: Evidence, picks_per_class: int) -> dict[str, list[str]]:
    """Give each class the phrases that its images show best, and each phrase to the class that shows it best."""
    phrases = list(dict.fromkeys(phrase for own in offered.values() for phrase in own))
    if not phrases:
        return {}
    texts = evidence.embed_text(phrases)
    scores = np.stack([visibility_scores(evidence, label, texts) for label in range(len(evidence.classes))])
    ranks = np.argsort(np.argsort(-scores, axis=1), axis=1)
    owns = (ranks == 0) | ((ranks < picks_per_class) & (scores > 0)) | (scores == scores.max(axis=0))
    return {
        name: [phrases[index] for index in np.flatnonzero(row)]
        for name, row in zip(evidence.classes, owns, strict=True)
    }
