"""Words that embeddings blur but that change what a phrase claims: colours, sizes, counts, negation.

"small oval fruit" and "large oval fruit" lie closer together than "a couch" and "a sofa", so no
cut-off alone tells a duplicate from an opposite. English only.
"""

import re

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


def _words(phrase: str) -> list[str]:
    return re.findall(r"\w+", phrase_key(phrase))


def colours(phrase: str) -> frozenset[str]:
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
