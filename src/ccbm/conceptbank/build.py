"""From proposed phrases to a task's concepts: filter, merge, and top up classes that are left short."""

from collections.abc import Sequence

from ccbm.conceptbank import filters
from ccbm.conceptbank.bank import Concept, Filter, Proposals, Source, concepts_by_class
from ccbm.conceptbank.closeness import Closeness
from ccbm.conceptbank.dedup import find_merges
from ccbm.conceptbank.evidence import Evidence
from ccbm.conceptbank.matching import confirm
from ccbm.conceptbank.sources.vocabulary import reference_phrases, suggest
from ccbm.embedding.activations import check_width, compute_activations
from ccbm.errors import CcbmError, listing
from ccbm.settings import ConceptSettings

_DEEPEST_PICK = 3  # Times `picks_per_class`. Further down, the vocabulary's phrases are rarely true.


def build_concepts(
    proposals: Proposals | None, source: Source, evidence: Evidence, settings: ConceptSettings
) -> tuple[list[Concept], list[str]]:
    """Every candidate with its verdicts, and notices for the user. Without proposals, the vocabulary makes them."""
    pool = _Pool(evidence, settings)
    if proposals is None:
        ranked = suggest(evidence, list(range(len(evidence.classes))))
        proposals = Proposals({name: phrases[: settings.picks_per_class] for name, phrases in ranked.items()})
    for name, phrases in proposals.own.items():
        pool.add(phrases, name, source)
    if any(proposals.offered.values()):
        others = [phrase for phrases in proposals.own.values() for phrase in phrases]
        for name, phrases in confirm(evidence, proposals.offered, others, settings.picks_per_class).items():
            pool.add(proposals.offered.get(name, []), None, source)
            pool.add(phrases, name, source)

    notices = []
    if added := _top_up(pool, evidence, settings):
        counts = listing((f"{name} (+{count})" for name, count in added.items()), limit=10)
        notices.append(
            f"Left with fewer than {settings.min_per_class} concepts, and topped up from the vocabulary: {counts}."
        )
    if empty := [name for name, count in pool.counts().items() if not count]:
        pool.waive_image_filters(empty)
        notices.append(
            f"No concept of {listing(empty)} passed the activation and projection filters, so these were "
            "waived. Read those classes' reasons with care, and add photos if there are few."
        )
    if empty := [name for name, count in pool.counts().items() if not count]:
        raise CcbmError(
            f"No concept is left for {listing(empty)}. Loosen the filters under [concepts] in ccbm.toml, "
            "or give concepts with: cc concepts build --from FILE"
        )
    if named := pool.earlier_concepts_named():
        notices.append(
            f"Concepts of earlier tasks now name a class: {listing(map(repr, named))}. "
            "To stop using one, run: cc concepts ban PHRASE"
        )
    return pool.judge(), notices


def _top_up(pool: "_Pool", evidence: Evidence, settings: ConceptSettings) -> dict[str, int]:
    """Offer short classes the vocabulary's next best phrases, which face the same filters. Returns the gains."""
    before = counts = pool.counts()
    short = [label for label, name in enumerate(evidence.classes) if counts[name] < settings.min_per_class]
    if not short:
        return {}
    offers = {
        name: [phrase for phrase in ranked[: _DEEPEST_PICK * settings.picks_per_class] if not pool.has(phrase, name)]
        for name, ranked in suggest(evidence, short).items()
    }
    while needs := {
        n: settings.min_per_class - counts[n] for n in offers if offers[n] and counts[n] < settings.min_per_class
    }:
        for name, need in needs.items():
            pool.add(offers[name][:need], name, "vocabulary")
            del offers[name][:need]
        counts = pool.counts()
    return {name: counts[name] - before[name] for name in offers if counts[name] > before[name]}


class _Pool:
    """The candidates so far. Each is filtered once; merges are found anew as the pool grows."""

    def __init__(self, evidence: Evidence, settings: ConceptSettings) -> None:
        self._evidence = evidence
        self._settings = settings
        reference = evidence.embed_text(reference_phrases())
        check_width(evidence.embeddings, reference)
        self._reference = compute_activations(evidence.embeddings, reference)
        self._closeness = Closeness(evidence.embed_text, evidence.embed_sentence, reference_phrases())
        self._candidates: dict[str, Concept] = {}
        self._unfiltered: list[str] = []

    def has(self, phrase: str, owner: str) -> bool:
        return phrase in self._candidates and owner in self._candidates[phrase].owners

    def add(self, phrases: Sequence[str], owner: str | None, source: Source) -> None:
        for phrase in phrases:
            if phrase not in self._candidates:
                self._candidates[phrase] = Concept(text=phrase, owners=[], source=source)
                self._unfiltered.append(phrase)
            if owner is not None and not self.has(phrase, owner):
                self._candidates[phrase].owners.append(owner)

    def counts(self) -> dict[str, int]:
        return {name: len(texts) for name, texts in concepts_by_class(self.judge(), self._evidence.classes).items()}

    def earlier_concepts_named(self) -> list[str]:
        evidence, cutoff = self._evidence, self._settings.class_similarity
        earlier = [text for text in evidence.earlier_concepts if text not in evidence.banned]
        return list(filters.names_a_class(earlier, evidence.classes, self._closeness, cutoff)) if earlier else []

    def waive_image_filters(self, classes: list[str]) -> None:
        for name in classes:
            own = [concept for concept in self._candidates.values() if name in concept.owners]
            sound = [concept for concept in own if concept.verdicts.keys() <= {"activation", "projection"}]
            for concept in sound[: self._settings.picks_per_class]:
                concept.verdicts.clear()

    def judge(self) -> list[Concept]:
        self._filter()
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
        return list(concepts.values())

    def _filter(self) -> None:
        phrases, self._unfiltered = self._unfiltered, []
        if not phrases:
            return
        evidence, settings = self._evidence, self._settings
        activations = compute_activations(evidence.embeddings, evidence.embed_text(phrases))
        classes = [*evidence.earlier_classes, *evidence.classes]
        verdicts: dict[Filter, dict[str, str]] = {
            "length": filters.too_long(phrases, settings.max_length)
            | dict.fromkeys(evidence.cut_short(phrases), "too long for the encoder"),
            "class_name": filters.names_a_class(phrases, classes, self._closeness, settings.class_similarity),
            "activation": filters.not_seen(phrases, activations, self._reference, settings.activation_quantile),
        }
        if evidence.features is not None:  # Otherwise the row is the text embedding itself, and fits exactly.
            verdicts["projection"] = filters.not_projectable(
                phrases, activations, evidence.features, settings.min_projection
            )
        for name, rejected in verdicts.items():
            for phrase, reason in rejected.items():
                self._candidates[phrase].verdicts[name] = reason
