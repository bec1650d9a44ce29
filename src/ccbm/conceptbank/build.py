"""From proposed phrases to a task's concepts: filter, merge, and top up classes that are left short."""

from collections.abc import Sequence

from ccbm.conceptbank import filters
from ccbm.conceptbank.bank import FILTER_SETTINGS, Concept, Filter, Proposals, Source, concepts_by_class
from ccbm.conceptbank.closeness import Closeness, phrase_blocks
from ccbm.conceptbank.contrasts import Suggest, find_contrasts
from ccbm.conceptbank.dedup import find_merges
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.matching import rank_offers
from ccbm.conceptbank.patch_check import Doubt, choose_offers, find_doubts
from ccbm.conceptbank.sources.vocabulary import reference_phrases, suggest_phrases
from ccbm.embedding.activations import check_width, compute_activations
from ccbm.errors import CcbmError, abbreviate, listing
from ccbm.settings import ConceptSettings

_MAX_PICK_DEPTH = 3  # Times `picks_per_class`. Further down, the vocabulary's phrases are rarely true.
_PHRASES_NAMED = 10
_CAUSES: dict[Filter, str] = {
    "unassigned": "shown by no class's images",
    "unreadable": "wordless, or more than the encoder can read",
    "length": "too long",
    "class_name": "a class's name, or close to one",
    "activation": "not seen in the images",
    "projection": "beyond the backbone",
    "patches": "contradicted by the photos' patches",
    "banned": "banned",
}


def build_concepts(
    proposals: Proposals | None,
    source: Source,
    evidence: Evidence,
    settings: ConceptSettings,
    suggest: Suggest | None = None,
) -> tuple[list[Concept], list[str]]:
    """Return every candidate with its verdicts, and notices for the user. The vocabulary stands in for no proposals.

    A class whose concepts hardly tell it from a look-alike gets those of the phrases from `suggest` that do.
    """
    pool = _CandidatePool(evidence, settings)
    if proposals is None:
        ranked = suggest_phrases(evidence, list(range(len(evidence.classes))))
        proposals = Proposals({name: phrases[: settings.picks_per_class] for name, phrases in ranked.items()})
    for name, phrases in proposals.own.items():
        pool.add(phrases, name, source)
    if any(proposals.offered.values()):
        vouched = [phrase for phrases in proposals.own.values() for phrase in phrases]
        ranked = rank_offers(evidence, proposals.offered, vouched)
        for name, phrases in choose_offers(evidence, proposals.offered, ranked, settings.picks_per_class).items():
            pool.add(proposals.offered.get(name, []), None, source)
            pool.add(phrases, name, source)
    pool.withdraw(find_doubts(evidence, proposals.own))
    if suggest:
        owned = concepts_by_class(pool.judge(), evidence.classes)
        for name, phrases in find_contrasts(evidence, owned, suggest).items():
            pool.add([phrase for phrase in phrases if not pool.has(phrase, name)], name, source)

    notices = []
    if gains := _top_up(pool, evidence, settings):
        counts = listing((f"{name} (+{count})" for name, count in gains.items()), limit=10)
        notices.append(
            f"Left with fewer than {settings.min_per_class} concepts, and topped up from the vocabulary: {counts}."
            + (" To use only your own, add --exact." if source == "file" else "")
        )
    if empty_classes := [name for name, count in pool.count_by_class().items() if not count]:
        pool.waive_image_filters(empty_classes)
        notices.append(
            f"No concept of {listing(empty_classes)} passed the activation and projection filters, so these were "
            "waived. Read those classes' reasons with care, and add photos if there are few."
        )
    if empty_classes := [name for name, count in pool.count_by_class().items() if not count]:
        raise CcbmError(
            f"No concept is left for {listing(empty_classes)}. Loosen the filters under [concepts] in ccbm.toml, "
            "or give concepts with: cc concepts build --from FILE"
        )
    if class_like := pool.earlier_concepts_naming_a_class():
        notices.append(
            f"Concepts of earlier tasks now name a class: {listing(map(repr, class_like))}. "
            "To stop using one, run: cc concepts ban PHRASE"
        )
    return pool.judge(), notices


def describe_drops(concepts: list[Concept], source: Source, settings: ConceptSettings) -> list[str]:
    """Name the phrases of `source` that are dropped, in one notice for each cause."""
    dropped: dict[Filter, list[str]] = {}
    for concept in concepts:
        if concept.source == source and not concept.merged_into:
            owners = f" of {listing(concept.owners, limit=3)}" if concept.owners else ""
            for name in concept.verdicts:
                dropped.setdefault(name, []).append(f"{abbreviate(concept.text)}{owners}")
    notices = []
    for name, phrases in dropped.items():
        setting = FILTER_SETTINGS.get(name)
        by = f" ({setting} = {getattr(settings, setting)} under [concepts] in ccbm.toml)" if setting else ""
        rest = " See: cc concepts list --dropped" if len(phrases) > _PHRASES_NAMED else ""
        notices.append(f"Dropped as {_CAUSES[name]}{by}: {listing(phrases, limit=_PHRASES_NAMED)}.{rest}")
    return notices


def _top_up(pool: "_CandidatePool", evidence: Evidence, settings: ConceptSettings) -> dict[str, int]:
    """Offer short classes the vocabulary's next best phrases, which face the same filters. Returns the gains."""
    initial_counts = counts = pool.count_by_class()
    short_labels = [label for label, name in enumerate(evidence.classes) if counts[name] < settings.min_per_class]
    if not short_labels:
        return {}
    offers = {
        name: [phrase for phrase in ranked[: _MAX_PICK_DEPTH * settings.picks_per_class] if not pool.has(phrase, name)]
        for name, ranked in suggest_phrases(evidence, short_labels).items()
    }
    while shortfalls := {
        n: settings.min_per_class - counts[n] for n in offers if offers[n] and counts[n] < settings.min_per_class
    }:
        for name, shortfall in shortfalls.items():
            pool.add(offers[name][:shortfall], name, "vocabulary")
            del offers[name][:shortfall]
        counts = pool.count_by_class()
    return {name: counts[name] - initial_counts[name] for name in offers if counts[name] > initial_counts[name]}


class _CandidatePool:
    """The candidate concepts so far. Each is filtered once; merges are found anew as the pool grows."""

    def __init__(self, evidence: Evidence, settings: ConceptSettings) -> None:
        self._evidence = evidence
        self._settings = settings
        reference = evidence.embed_text(reference_phrases())
        check_width(evidence.embeddings, reference)
        self._reference_activations = compute_activations(evidence.embeddings, reference)
        self._closeness = Closeness(evidence.embed_text, evidence.embed_sentence, reference_phrases())
        self._candidates: dict[str, Concept] = {}
        self._unfiltered: list[str] = []
        self._withdrawn: dict[tuple[str, str], Concept] = {}

    def has(self, phrase: str, owner: str) -> bool:
        """Say whether the phrase has been proposed for the class, even if it was then withdrawn."""
        return (phrase, owner) in self._withdrawn or (
            phrase in self._candidates and owner in self._candidates[phrase].owners
        )

    def add(self, phrases: Sequence[str], owner: str | None, source: Source) -> None:
        for phrase in phrases:
            if phrase not in self._candidates:
                self._candidates[phrase] = Concept(text=phrase, owners=[], source=source)
                self._unfiltered.append(phrase)
            if owner is not None and not self.has(phrase, owner):
                self._candidates[phrase].owners.append(owner)

    def withdraw(self, doubts: list[Doubt]) -> None:
        """Take doubted phrases from their owners, in order, while these have more than `min_per_class` concepts.

        Below that the vocabulary would fill in, and its phrases are no truer than the doubted ones.
        """
        if not doubts:
            return
        judged = self.judge()
        survivors = {concept.text for concept in judged if concept.kept or concept.merged_into}
        counts = {name: len(texts) for name, texts in concepts_by_class(judged, self._evidence.classes).items()}
        for phrase, owner, reason in doubts:
            if phrase in survivors and counts[owner] > self._settings.min_per_class:
                concept = self._candidates[phrase]
                concept.owners.remove(owner)
                counts[owner] -= 1
                self._withdrawn[phrase, owner] = Concept(
                    text=phrase, owners=[owner], source=concept.source, verdicts={"patches": reason}
                )
                if not concept.owners:
                    del self._candidates[phrase]

    def count_by_class(self) -> dict[str, int]:
        return {name: len(texts) for name, texts in concepts_by_class(self.judge(), self._evidence.classes).items()}

    def earlier_concepts_naming_a_class(self) -> list[str]:
        evidence, cutoff = self._evidence, self._settings.class_similarity
        earlier = [text for text in evidence.earlier_concepts if text not in evidence.banned]
        return list(filters.reject_class_names(earlier, evidence.classes, self._closeness, cutoff)) if earlier else []

    def waive_image_filters(self, classes: list[str]) -> None:
        for name in classes:
            class_concepts = [concept for concept in self._candidates.values() if name in concept.owners]
            waivable = [
                concept for concept in class_concepts if concept.verdicts.keys() <= {"activation", "projection"}
            ]
            for concept in waivable[: self._settings.picks_per_class]:
                concept.verdicts.clear()

    def judge(self) -> list[Concept]:
        self._filter_new()
        concepts = {text: concept.model_copy(deep=True) for text, concept in self._candidates.items()}
        for concept in concepts.values():
            if not concept.owners:
                concept.verdicts["unassigned"] = "the images confirm it for no class"
        # Only survivors take part, so that nothing is merged into a phrase that is then dropped.
        survivors = [text for text, concept in concepts.items() if concept.kept]
        banned, cutoff = self._evidence.banned, self._settings.duplicate_similarity
        earlier = [*self._evidence.earlier_concepts, *banned]
        for text, merge in find_merges(survivors, earlier, self._closeness, cutoff).items():
            concept = concepts[text]
            if merge.into in banned:
                concept.verdicts["banned"] = f"banned as {merge.into!r}"
                continue
            concept.merged_into = merge.into
            if merge.earlier:
                concept.verdicts["repeat"] = f"merged into {merge.into!r} of an earlier task ({merge.closeness:.2f})"
            else:
                concept.verdicts["duplicate"] = f"merged into {merge.into!r} ({merge.closeness:.2f})"
                concepts[merge.into].owners = list(dict.fromkeys(concepts[merge.into].owners + concept.owners))
        return [*concepts.values(), *self._withdrawn.values()]

    def _filter_new(self) -> None:
        phrases, self._unfiltered = self._unfiltered, []
        for block in phrase_blocks(phrases):
            self._filter(phrases[block])

    def _filter(self, phrases: list[str]) -> None:
        evidence, settings = self._evidence, self._settings
        activations = compute_activations(evidence.embeddings, evidence.embed_text(phrases))
        classes = [*evidence.earlier_classes, *evidence.classes]
        verdicts: dict[Filter, dict[str, str]] = {
            "unreadable": filters.reject_unreadable(phrases, evidence),
            "length": filters.reject_too_long(phrases, settings.max_length),
            "class_name": filters.reject_class_names(phrases, classes, self._closeness, settings.class_similarity),
            "activation": filters.reject_unseen(
                phrases, activations, self._reference_activations, settings.activation_quantile
            ),
        }
        if evidence.features is not None:  # Otherwise the row is the text embedding itself, and fits exactly.
            verdicts["projection"] = filters.reject_unprojectable(
                phrases, activations, evidence.features, settings.min_projection
            )
        for name, rejected in verdicts.items():
            for phrase, reason in rejected.items():
                self._candidates[phrase].verdicts[name] = reason
