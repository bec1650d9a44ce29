"""Short concepts out of descriptive sentences, by rule. LG-CBM's authors use a fine-tuned T5 for this."""

import re

from ccbm.conceptbank.sources.lines import clean_phrase, is_refusal, reply_lines
from ccbm.conceptbank.sources.thoughts import deliberates, has_thought_tags
from ccbm.core.names import plain_name, strip_list_marker

_FILLERS = (
    r"(?:typically|usually|generally|commonly|mostly|additionally|often|also|sometimes|always|both|overall|quite|very)"
)
_VERBS = (
    r"(?:(?:can|may|might|tends? to) )?(?:is|are|be|has|have|features?|displays?|shows?|exhibits?|appears?|looks?"
    r"|comes? in|consists? of|boasts?)(?: (?:characterized|characterised|known|recognized) (?:by|for))?"
)
_CLAUSES = re.compile(
    r"[;:()]|\s[-\u2013\u2014]\s|,? (?:while|whereas|which|but|although|with) "
    rf"|,? (?:and|or) (?=(?:an?|its|their|it|they|{_VERBS}) )"
    r"|, (?=(?:and|an?|its|their|it|they|often|usually|typically|sometimes|\w+ing) )",
    re.IGNORECASE,
)
_OPENERS = re.compile(
    rf"^(?:(?:and|or|an?|the|its|their|it(?:'s)?|they(?:'re)?|these|this|there|in addition|{_FILLERS},?|{_VERBS}) )+",
    re.I,
)
_MAX_WORDS = 12
_MAX_PHRASES_PER_REPLY = 30
_MAX_CUT_ANSWER_LENGTH = 2500  # Far more than the five sentences that were asked for.


def concepts_in_sentences(text: str, class_name: str, truncated: bool = False) -> list[str]:
    """The clauses of a reply, without their subject where that is the class.

    "The lemon has a waxy peel with small pores." gives "waxy peel" and "small pores". A clause that
    still names the class would give the label away, and is left out, as is the last of a `truncated` reply.
    """
    lines = reply_lines(text)
    if not lines or is_refusal(lines[0]) or (truncated and is_cut_thought(text)):
        return []
    lines = [strip_list_marker(line).replace("*", "") for line in lines if not line.rstrip("*").endswith(":")]
    sentences = [sentence for line in lines for sentence in re.split(r"(?<=[.!?])\s+", line)]
    name_pattern = _name_pattern(class_name)
    phrases = []
    for sentence in sentences[:-1] if truncated else sentences:
        sentence = re.sub(r"^\w+( \w+)?: ", "", sentence)  # A label, as in "Colour: It is red."
        sentence = re.sub(
            rf" (?:of|on|in|around) (?:an? |the |this )?{name_pattern}|{name_pattern}['\u2019]s?(?= )",
            "",
            sentence,
            flags=re.I,
        )
        for clause in _CLAUSES.split(sentence):
            clause = re.sub(rf"^(?:\w+,? )?(?:an? |the )?{name_pattern} ", "", clause.strip(), flags=re.I)
            phrase = clean_phrase(_OPENERS.sub("", " ".join(clause.split())).rstrip("!?"))
            if 0 < len(phrase.split()) <= _MAX_WORDS and not re.search(name_pattern, phrase, re.I):
                phrases.append(phrase)
    return list(dict.fromkeys(phrases))[:_MAX_PHRASES_PER_REPLY]


def is_cut_thought(text: str) -> bool:
    """Whether a truncated reply, where sentences were asked for, is a thought that was cut before its closing tag."""
    return not has_thought_tags(text) and (deliberates(text) or len(text) > _MAX_CUT_ANSWER_LENGTH)


def _name_pattern(class_name: str) -> str:
    """Return a regex for a class's name, in the singular or a regular plural, with spaces or hyphens between words."""
    words = plain_name(class_name).lower()
    stem = r"[-\s]".join(map(re.escape, re.sub(r"(?<=\w\w)(?:y|ies|s)$", "", words).split()))
    return rf"(?<!\w){stem}(?:y|ies|e?s|ses|ys)?(?!\w)"
