"""What a vision model is shown and asked. Each request is one user message, since some have no system role."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from ccbm.conceptbank.sources.prompts import Message, domain_hint
from ccbm.core.names import plain_name

PHOTO_PROMPT = "photos"
QUESTION_PROMPT = "question"

_Part = dict[str, Any]
_LIST_RULES = (
    "Answer with a list of at most ten items, one a line. Each item names one thing that can be seen in most of its "
    "photos, such as a part with its colour, shape or pattern. Keep each item under 30 characters. "
    "Use no comparison, no negation and no name of a class."
)


def concepts_conversation(
    class_name: str, photos: Mapping[str, list[bytes]], look_alikes: Sequence[str], domain: str | None
) -> list[Message]:
    """Show a class's JPEGs and one of each look-alike that has any, and ask for what tells the class from those."""
    parts = _show_class(class_name, photos[class_name], domain)
    for other in look_alikes:
        if photos.get(other):
            parts += [_text_part(f"This is a different class, {_quote(other)}:"), _photo_part(photos[other][0])]
    rivals = f"from {' and '.join(map(_quote, look_alikes))}" if look_alikes else "apart"
    question = f"List the visible features of {_quote(class_name)} that best tell it {rivals}. {_LIST_RULES}"
    return [{"role": "user", "content": [*parts, _text_part(question)]}]


def question_conversations(
    class_name: str, photos: Sequence[bytes], concepts: Sequence[str], domain: str | None
) -> list[list[Message]]:
    """Ask of each concept, in a request of its own, whether the class in these JPEGs has it."""
    # The photos come first and are encoded once: the requests share that memory, and a server can reuse their prefix.
    parts = _show_class(class_name, photos, domain)
    # Keep it this plain: with "unsure" on offer, or a longer question, SmolVLM says no to everything.
    question = "Can you see {} here? Answer yes or no."
    return [[{"role": "user", "content": [*parts, _text_part(question.format(concept))]}] for concept in concepts]


def count_photos(messages: Sequence[Message]) -> int:
    contents = (message["content"] for message in messages if isinstance(message["content"], list))
    return sum(part["type"] == "image_url" for content in contents for part in content)


def _show_class(class_name: str, photos: Sequence[bytes], domain: str | None) -> list[_Part]:
    return [_text_part(f"{domain_hint(domain)}This is the class {_quote(class_name)}:"), *map(_photo_part, photos)]


def _quote(class_name: str) -> str:
    return f'"{plain_name(class_name)}"'


def _text_part(text: str) -> _Part:
    return {"type": "text", "text": text}


def _photo_part(jpeg: bytes) -> _Part:
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"}}
