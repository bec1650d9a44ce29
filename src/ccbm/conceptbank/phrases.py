"""Read an English phrase: the words that change what it claims, and the part that it claims them of.

"small oval fruit" and "large oval fruit" lie closer together than "a couch" and "a sofa", so no
cut-off alone tells a duplicate from an opposite. English only.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ccbm.core.names import phrase_key


def _parse_synonyms(groups: str) -> dict[str, str]:
    """Map each word to the first of its group of synonyms."""
    return {word: group.split()[0] for group in groups.split(",") for word in group.split()}


BASIC_COLOURS = "red orange yellow green blue purple pink brown black white grey beige turquoise".split()  # noqa: SIM905
COLOUR_PHRASES = [f"{name} colour" for name in BASIC_COLOURS]
_COLOURS = _parse_synonyms(
    """red reddish crimson scarlet maroon, orange amber, yellow yellowish golden gold, blue bluish navy indigo,
    green greenish olive emerald, purple purplish violet lilac, pink pinkish rosy magenta, turquoise teal,
    brown brownish russet bronze copper sepia, beige tan khaki tawny, black blackish, white whitish ivory,
    grey gray greyish grayish silver silvery"""
)
_SCALES = _parse_synonyms(
    """small little tiny, large big huge, long elongated, short stubby, tall high, low, wide broad,
    thin slim slender narrow skinny fine, thick coarse, dark, pale light, bright vivid, dull muted, deep,
    shallow, hard, soft, smooth, rough, glossy shiny, matte, sharp pointed, blunt, straight, curved,
    round circular, oval, square, rectangular, triangular, horizontal, vertical, diagonal, open, closed,
    front, back rear, left, right, upper top, lower bottom, wet, dry, no not without, one single, two, three,
    four, five, six, seven, eight, nine, ten, many"""
)
_COUNTS = frozenset(("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "many"))
_FILLERS = frozenset(("and", "or", "colour", "color", "colours", "colouring", "tones", "bright", "pale", "dark"))
# Shades that `qualifiers` does not list. They are kept apart from its words, which also decide what is a duplicate.
_SHADES = {"rufous": "brown", "rust": "brown", "rusty": "brown", "buff": "beige", "cream": "beige", "ochre": "yellow"}
_ARTICLES = ("a", "an", "the")


def _words(phrase: str) -> list[str]:
    return re.findall(r"\w+", phrase_key(phrase))


def colours(phrase: str) -> frozenset[str]:
    """Return the basic colours that a phrase names."""
    return frozenset(_COLOURS[word] for word in _words(phrase) if word in _COLOURS)


def qualifiers(phrase: str) -> frozenset[str]:
    """Return a phrase's colours, sizes, counts and negation. Two phrases can be duplicates only if these are equal."""
    words = _words(phrase)
    scales = {_SCALES[word] for word in words if word in _SCALES}
    return colours(phrase) | scales | {word for word in words if word.isdigit()}


def family(phrase: str) -> str:
    """Return a phrase without its colours and counts. Phrases of one family are rivals: a red cap, a blue cap.

    All phrases that only name a colour, such as "wine red", make up the family "".
    """
    words = _words(phrase)
    if words and (words[-1] in _COLOURS or words[-1] in _FILLERS):
        return ""
    return " ".join(word for word in words if word not in _COLOURS and word not in _FILLERS | _COUNTS)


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
    readings = {phrase: _read_claim(phrase) for phrase in phrases}
    claims = {phrase: claim for phrase, claim in readings.items() if claim}
    counts = Counter(claim.contest for claim in claims.values())
    return {phrase: claim for phrase, claim in claims.items() if claim.colour or counts[claim.contest] > 1}


def _read_claim(phrase: str) -> Claim | None:
    words = phrase_key(phrase).split()
    article = ["a"] if _first_word(phrase) in _ARTICLES else []
    words = [word for word in words if word not in _ARTICLES]
    if len(words) < 2 or not family(phrase) or words[-1] in _SHADES or "no" in qualifiers(phrase):
        return None
    named = {word for word in words if _basic_colour(word)}
    if not named:
        return Claim(" ".join([*article, words[-1]]), None)
    if len(named) > 1:  # The words do not say which colour lies where.
        return None
    word = named.pop()
    part = " ".join([*article, *(other for other in words if other != word)])
    return Claim(part, _basic_colour(word), shade=word not in BASIC_COLOURS)


def _first_word(phrase: str) -> str:
    return phrase.strip().partition(" ")[0].lower()


def _basic_colour(word: str) -> str | None:
    return min(colours(word), default=_SHADES.get(word))
