"""One task's concepts: every candidate, with each filter's verdict."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

Source = Literal["llm", "file", "vocabulary", "edit"]
Filter = Literal["unassigned", "length", "class_name", "activation", "projection", "duplicate", "repeat", "banned"]


@dataclass(frozen=True)
class Proposals:
    """By class: the phrases that a source vouches for, and those that the class's images must confirm."""

    own: dict[str, list[str]] = field(default_factory=dict)
    offered: dict[str, list[str]] = field(default_factory=dict)


class Reply(BaseModel):
    """What the language model answered to one prompt about one class."""

    class_name: str
    prompt: str
    text: str
    outcome: Literal["complete", "truncated", "refused"]


class Concept(BaseModel):
    """`owners` are the classes that proposed it, and those of the duplicates merged into it.

    `verdicts` gives the reason of each filter that rejects it. A `duplicate` (within the task) or a
    `repeat` (of an earlier task's concept) hands its owners to `merged_into`.
    """

    text: str
    owners: list[str]
    source: Source
    verdicts: dict[Filter, str] = {}
    merged_into: str | None = None

    @property
    def kept(self) -> bool:
        return not self.verdicts

    @property
    def reason(self) -> str:
        return "; ".join(self.verdicts.values())


class Bank(BaseModel):
    """`origin` names the model or file. `request` and `earlier` are digests of what it was made from."""

    source: Source
    origin: str
    concepts: list[Concept]
    notices: list[str] = []
    replies: list[Reply] = []
    request: str = ""
    earlier: str = ""

    @property
    def kept(self) -> list[Concept]:
        return [concept for concept in self.concepts if concept.kept]

    @property
    def dropped(self) -> list[Concept]:
        return [concept for concept in self.concepts if not concept.kept]


def concepts_by_class(concepts: list[Concept], classes: list[str]) -> dict[str, list[str]]:
    """Each class's surviving concepts, those that it shares with earlier tasks included."""
    texts: dict[str, dict[str, None]] = {name: {} for name in classes}
    for concept in concepts:
        if concept.kept or concept.merged_into:
            for owner in concept.owners:
                texts[owner][concept.merged_into or concept.text] = None
    return {name: list(own) for name, own in texts.items()}


def candidate_owners(bank: Bank) -> dict[str, list[str]]:
    """All that the bank's source proposed, with the owners and whatever the filters say. Top-ups are not among it."""
    return {concept.text: concept.owners for concept in bank.concepts if concept.source == bank.source}
