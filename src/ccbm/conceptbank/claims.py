"""Read a phrase as a claim about one part of a thing: "a red cap" says that the part "a cap" is red. English only."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ccbm.conceptbank.qualifiers import BASIC_COLOURS, colours, family, qualifiers
from ccbm.core.names import phrase_key

# Shades that `qualifiers` does not list. They are kept apart from its words, which also decide what is a duplicate.
_SHADES = {"rufous": "brown", "rust": "brown", "rusty": "brown", "buff": "beige", "cream": "beige", "ochre": "yellow"}
_ARTICLES = ("a", "an", "the")


@dataclass(frozen=True)
class Claim:
    """What a phrase says of its `part`: one of the basic colours, or with None something else, such as a pattern.

    `shade` marks a colour that the phrase names more narrowly, as "crimson" does red.
    """

    part: str
    colour: str | None
    shade: bool = False

    @property
    def contest(self) -> tuple[str, bool]:
        """What rival claims have in common: the part, and whether they are about its colour."""
        return self.part, self.colour is not None


def read_claims(phrases: Iterable[str]) -> dict[str, Claim]:
    """Return the claim of each phrase that can be checked against rivals.

    A colour's rivals are the other colours. Any other claim needs a rival among the `phrases`.
    """
    claims = {phrase: claim for phrase in phrases if (claim := _read_claim(phrase))}
    counts = Counter(claim.contest for claim in claims.values())
    return {phrase: claim for phrase, claim in claims.items() if claim.colour or counts[claim.contest] > 1}


def _read_claim(phrase: str) -> Claim | None:
    words = phrase_key(phrase).split()
    article = ["a"] if _first_word(phrase) in _ARTICLES else []
    words = [word for word in words if word not in _ARTICLES]
    if len(words) < 2 or not family(phrase) or words[-1] in _SHADES or "no" in qualifiers(phrase):
        return None
    named = {word: colour for word in words if (colour := _basic_colour(word))}
    if not named:
        return Claim(" ".join([*article, words[-1]]), None)
    if len(named) > 1:  # The words do not say which colour lies where.
        return None
    ((word, colour),) = named.items()
    return Claim(" ".join([*article, *(other for other in words if other != word)]), colour, word not in BASIC_COLOURS)


def _first_word(phrase: str) -> str:
    return phrase.strip().partition(" ")[0].lower()


def _basic_colour(word: str) -> str | None:
    return min(colours(word), default=_SHADES.get(word))
