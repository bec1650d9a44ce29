"""Phrases out of the lists that people and language models write."""

import json
import re

from ccbm.conceptbank.sources.thoughts import may_be_cut_thought, strip_thoughts
from ccbm.core.names import LIST_MARKER, strip_list_marker, tidy

_REFUSAL = re.compile(r"(?:i|i'm|i\u2019m|sorry|as an ai|unfortunately)\b", re.IGNORECASE)
_MAX_PHRASES_PER_REPLY = 15
_MAX_ANSWER_LENGTH = 20_000


def reply_lines(text: str) -> list[str]:
    """The lines of a reply that say something: no thoughts of a reasoning model, and no code fences."""
    lines = strip_thoughts(text).strip()[:_MAX_ANSWER_LENGTH].splitlines()
    return [tidy(line) for line in lines if line.strip() and not line.startswith("```")]


def is_refusal(line: str) -> bool:
    return bool(_REFUSAL.match(line))


def phrases_in_reply(text: str, truncated: bool = False) -> list[str]:
    """The items of a reply: a marked list, bare lines, a JSON list or one line with commas.

    The last item of a `truncated` reply may be half a phrase, and is left out. So is all of one that may be a thought.
    """
    if truncated and may_be_cut_thought(text):
        return []
    lines = reply_lines(text)[: -1 if truncated else None]
    items = _parse_json_items("\n".join(lines))
    if items is None:
        # Where some lines are marked as items, the others are talk around the list.
        items = [strip_list_marker(line) for line in lines if LIST_MARKER.match(line)]
    if not items and lines and not is_refusal(lines[0]):
        items = lines[0].rpartition(":")[2].split(",") if len(lines) == 1 else lines
    phrases = (clean_phrase(item) for item in items)
    return list(dict.fromkeys(phrase for phrase in phrases if phrase))[:_MAX_PHRASES_PER_REPLY]


def _parse_json_items(text: str) -> list[str] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    lists = value.values() if isinstance(value, dict) else [value]
    return [item for items in lists if isinstance(items, list) for item in items if isinstance(item, str)]


def clean_phrase(item: str) -> str:
    """Strip an item's emphasis, quotes and label ("Colour: deep red"). A heading ("Colours:") comes out empty."""
    phrase = tidy(re.sub(r"[*`\"#\[\]{}]", "", item)).rpartition(":")[2].strip(" .,;")
    if not any(char.isalpha() for char in phrase):
        return ""
    return phrase[0].lower() + phrase[1:] if phrase[1:].islower() else phrase
