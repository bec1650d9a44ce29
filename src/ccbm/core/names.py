"""How class names and concept phrases are tidied and compared."""

import re
import unicodedata
from functools import lru_cache

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u2060\ufeff]")
LIST_MARKER = re.compile(r"^(?:[-*+\u2013\u2014]\s+|-(?=[^\W\d])|[\u2022\u00b7\u25e6]\s*|\(?\d+[.)]\s+)")


def tidy(text: str) -> str:
    """Normalise text: one Unicode form, single spaces, and no terminal colours, control codes or invisible marks."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def strip_list_marker(line: str) -> str:
    """A line without its bullet or number."""
    return LIST_MARKER.sub("", tidy(line))


def as_words(name: str) -> str:
    """Turn a name's hyphens and underscores into spaces. SigLIP's tokenizer would delete them and glue the words."""
    return tidy(re.sub(r"[-_]", " ", name))


def name_key(name: str) -> str:
    """Return the key by which names match. It is equal for `Red-Apple`, `red_apple` and `red apple`."""
    return as_words(unicodedata.normalize("NFKC", name)).casefold().rstrip(".")


@lru_cache(maxsize=2**16)
def phrase_key(phrase: str) -> str:
    """Return the key by which phrases match. It ignores case, punctuation and a leading article."""
    words = re.sub(r"[,.;:!?'\"]", "", name_key(phrase))
    return re.sub(r"^(a|an|the) ", "", words)
