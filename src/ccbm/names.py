"""How class names and concept phrases are tidied and compared."""

import re
import unicodedata


def tidy(text: str) -> str:
    """One Unicode form, no invisible format characters, and single spaces."""
    visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def spoken(name: str) -> str:
    """A name as words. SigLIP's tokenizer deletes punctuation, which would glue them together."""
    return tidy(re.sub(r"[-_]", " ", name))


def name_key(name: str) -> str:
    """Equal for `Red-Apple`, `red_apple` and `red apple`."""
    return spoken(name).casefold()


def phrase_key(phrase: str) -> str:
    """Equal for phrases that differ only in case, punctuation or a leading article."""
    words = re.sub(r"[,.;:!?'\"]", "", name_key(phrase))
    return re.sub(r"^(a|an|the) ", "", words)
