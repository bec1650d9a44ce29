"""A task's concepts exactly as the user gave them: nothing is filtered, or merged by meaning."""

from itertools import chain

import numpy as np

from ccbm.conceptbank import filters
from ccbm.conceptbank.bank import Concept, Proposals, Source
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.picker import measure_leads, pick_phrases
from ccbm.core.names import phrase_key


def keep_concepts(proposals: Proposals, source: Source, evidence: Evidence, picks_per_class: int) -> list[Concept]:
    """Keep every phrase that the encoder can read and nobody has banned. Equal words are one concept."""
    assigned = _place_offers(proposals.offered, evidence, picks_per_class)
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
    return list(concepts.values())


def _place_offers(offered: dict[str, list[str]], evidence: Evidence, picks_per_class: int) -> dict[str, list[str]]:
    """Give each class its picks. A phrase that no class picks goes to the class that shows it best."""
    placed = pick_phrases(evidence, offered, picks_per_class)
    picked = set(chain.from_iterable(placed.values()))
    phrases = list(dict.fromkeys(chain.from_iterable(offered.values())))
    if phrases:
        texts = evidence.embed_text(phrases)
        leads = [measure_leads(evidence, label, texts) for label in range(len(evidence.classes))]
        for phrase, label in zip(phrases, np.argmax(leads, axis=0), strict=True):
            if phrase not in picked:
                placed[evidence.classes[label]].append(phrase)
    return placed
