"""One task's concepts: every candidate, with each filter's verdict."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from ccbm.core.names import has_words
from ccbm.plots.tables import Table, Tabular

Source = Literal["llm", "file", "vocabulary", "edit", "answer"]
Filter = Literal[
    "unassigned",
    "unreadable",
    "length",
    "class_name",
    "activation",
    "projection",
    "patches",
    "duplicate",
    "repeat",
    "banned",
]
# The setting under [concepts] that loosens each filter.
FILTER_SETTINGS: dict[Filter, str] = {
    "length": "max_length",
    "class_name": "class_similarity",
    "activation": "activation_quantile",
    "projection": "min_projection",
    "duplicate": "duplicate_similarity",
    "repeat": "duplicate_similarity",
}


@dataclass(frozen=True)
class Proposals:
    """Candidate phrases by class: a source vouches for `own`, and the class's images must confirm `offered`."""

    # The fields' names are part of the digest in `Bank.request`, so other names would outdate every stored bank.
    own: dict[str, list[str]] = field(default_factory=dict)
    offered: dict[str, list[str]] = field(default_factory=dict)


class Reply(BaseModel):
    """What the language model answered to one prompt about one class.

    Attributes:
        class_name: The class that was asked about.
        prompt: The name of the prompt.
        text: The reply as it came.
        outcome: Whether the reply is complete, was cut off, or was refused.
    """

    class_name: str
    prompt: str
    text: str
    outcome: Literal["complete", "truncated", "refused"]


class Concept(BaseModel):
    """A candidate concept, with the filters' verdicts on it.

    A bank can hold one text several times: an owner whose photos' patches speak against a phrase is split off as a
    dropped concept of its own.

    Attributes:
        text: The phrase.
        owners: The classes that proposed it, and those of the duplicates that were merged into it.
        source: The kind of source that it came from.
        verdicts: The reason of each filter that rejects it, by the filter's name.
        merged_into: The concept that takes its place and its owners, if it is a "duplicate" within its task or a
            "repeat" of an earlier task's concept.
    """

    text: str
    owners: list[str]
    source: Source
    verdicts: dict[Filter, str] = {}
    merged_into: str | None = None

    @property
    def kept(self) -> bool:
        """Whether no filter rejects it."""
        return not self.verdicts

    @property
    def reason(self) -> str:
        """Why it was dropped, or nothing if it was kept."""
        return "; ".join(self.verdicts.values())

    @property
    def settings(self) -> list[str]:
        """The settings whose filters reject it."""
        return [FILTER_SETTINGS[name] for name in self.verdicts if name in FILTER_SETTINGS]


class Bank(BaseModel, Tabular):
    """One task's candidate concepts, both kept and dropped.

    Attributes:
        source: The kind of source that proposed them.
        origin: The name of the language model or the file.
        concepts: Every candidate, with its verdicts.
        notices: What the user should know about them, a sentence or two each.
        replies: What the language model answered, if one was asked.
        request: A digest of what the bank was made from.
        earlier: A digest of what it took from earlier tasks.
        renewals: How often the task's embeddings had been computed again when the bank was made.
    """

    source: Source
    origin: str
    concepts: list[Concept]
    notices: list[str] = []
    replies: list[Reply] = []
    request: str = ""
    earlier: str = ""
    renewals: int = 0

    @property
    def kept(self) -> list[Concept]:
        """The concepts that no filter rejects."""
        return [concept for concept in self.concepts if concept.kept]

    @property
    def dropped(self) -> list[Concept]:
        """The concepts that a filter rejects, or that were merged into another."""
        return [concept for concept in self.concepts if not concept.kept]

    def _table(self) -> Table:
        rows = [
            (concept.text, concept.owners, concept.source, concept.kept, concept.reason)
            for concept in (*self.kept, *self.dropped)
        ]
        title = f"{len(self.kept)} concepts kept and {len(self.dropped)} dropped"
        return Table(title, ["concept", "classes", "source", "kept", "reason"], rows, self.notices)


def concepts_by_class(concepts: list[Concept], classes: list[str]) -> dict[str, list[str]]:
    """List each class's surviving concepts, those that it shares with earlier tasks included."""
    texts: dict[str, dict[str, None]] = {name: {} for name in classes}
    for concept in concepts:
        if concept.kept or concept.merged_into:
            for owner in concept.owners:
                texts[owner][concept.merged_into or concept.text] = None
    return {name: list(class_texts) for name, class_texts in texts.items()}


def candidate_owners(bank: Bank) -> dict[str, list[str]]:
    """Return the owners of each phrase that the bank's source proposed, whatever the filters say."""
    owners: dict[str, list[str]] = {}
    for concept in bank.concepts:
        # A bank of an earlier release can hold phrases that the vocabulary added to another source's.
        if concept.source == bank.source and has_words(concept.text):
            owners[concept.text] = list(dict.fromkeys([*owners.get(concept.text, []), *concept.owners]))
    return owners
