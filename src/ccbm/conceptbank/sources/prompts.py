"""What is asked about a class: LF-CBM's few-shot questions, LG-CBM's requests, and what a vision model is shown."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ccbm.core.names import plain_name

# A role, and content that is either text or a list of text and image parts.
Message = dict[str, Any]
_Part = dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    question: str
    examples: dict[str, list[str]]


_VISUAL_PROMPTS = {
    "features": Prompt(
        'What does "{}" look like? List the visible features that best tell it apart in a photo.',
        {
            "flamingo": ["pink feathers", "long thin legs", "a long curved neck", "a hooked bill", "webbed feet"],
            "accordion": ["pleated bellows", "rows of round buttons", "a boxy body", "leather straps"],
        },
    ),
    "context": Prompt(
        'Which things are usually visible around "{}" in a photo?',
        {
            "flamingo": ["shallow water", "mud flats", "reeds", "a blue sky"],
            "accordion": ["a musician", "a stage", "sheet music", "a street corner"],
        },
    ),
    "superclass": Prompt(
        'Which broader kinds of thing would someone recognise on seeing "{}"?',
        {"flamingo": ["wading bird", "bird", "animal"], "accordion": ["musical instrument", "keyboard instrument"]},
    ),
}
_ANY_FEATURES_PROMPT = Prompt(
    'What are the most important features of "{}"? Its looks, parts, uses and habits all count.',
    {
        "flamingo": ["pink feathers", "long thin legs", "stands on one leg", "lives in flocks"],
        "accordion": ["pleated bellows", "rows of round buttons", "played by squeezing", "a reedy sound"],
    },
)
# Table 5 of LG-CBM's supplement: what the class is called, and the aspects to describe one at a time.
_SENTENCE_PROMPTS = {
    "sentences": ("{}", ("appearance", "color", "size", "shape", "surroundings")),
    "food-sentences": ("a food named {}", ("appearance", "shape", "color", "texture")),
    "flower-sentences": ("a flower named {}", ("appearance", "color", "size", "pattern", "texture")),
    "car-sentences": ("a car named {}", ("appearance", "shape", "color", "size", "structure")),
}
_SENTENCE_COUNT = 5
_SAMPLES_PER_PROMPT = 2
LIST_PROMPTS = tuple(_VISUAL_PROMPTS)
PROMPT_NAMES = (*_VISUAL_PROMPTS, *_SENTENCE_PROMPTS)
PHOTO_PROMPT = "photos"
QUESTION_PROMPT = "question"

_LIST_RULES = (
    "Answer with a list of at most ten items, one a line. Each item names one thing that can be seen in most of its "
    "photos, such as a part with its colour, shape or pattern. Keep each item under 30 characters. "
    "Use no comparison, no negation and no name of a class."
)


def _domain_hint(domain: str | None) -> str:
    """Return the sentence that opens a question with what the photos show, or nothing."""
    return f"The photos show {domain}. " if domain else ""


def conversations(prompt_name: str, class_name: str, domain: str | None, visual_only: bool) -> list[list[Message]]:
    """Return the messages of each request that a prompt makes about a class."""
    hint = _domain_hint(domain)
    if prompt_name in LIST_PROMPTS:
        prompt = _ANY_FEATURES_PROMPT if prompt_name == "features" and not visual_only else _VISUAL_PROMPTS[prompt_name]
        return [
            _few_shot_messages(prompt, plain_name(class_name), sample, hint, visual_only)
            for sample in range(_SAMPLES_PER_PROMPT)
        ]
    subject, aspects = _SENTENCE_PROMPTS[prompt_name]
    question = f"using {_SENTENCE_COUNT} sentences to describe the {{}} of "
    return [
        [{"role": "user", "content": hint + question.format(aspect) + subject.format(plain_name(class_name))}]
        for aspect in aspects
    ]


def _few_shot_messages(prompt: Prompt, subject: str, sample: int, hint: str, visual_only: bool) -> list[Message]:
    """Build a few-shot conversation. Each `sample` rotates the examples, so even a greedy model varies."""
    rules = (
        "You describe classes for an image classifier. Answer with a list of at most eight items, one a line. "
        "Keep each item under 30 characters, and never use the name of the class."
    )
    if visual_only:
        rules += " Name only what can be seen in a photo: no taste, smell, sound, use or origin."
    messages = [{"role": "system", "content": rules}]
    examples = list(prompt.examples.items())
    rotation = sample % len(examples)
    for example, items in examples[rotation:] + examples[:rotation]:
        messages.append({"role": "user", "content": prompt.question.format(example)})
        messages.append({"role": "assistant", "content": "\n".join(f"- {item}" for item in items)})
    return [*messages, {"role": "user", "content": hint + prompt.question.format(subject)}]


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
    return [_text_part(f"{_domain_hint(domain)}This is the class {_quote(class_name)}:"), *map(_photo_part, photos)]


def _quote(class_name: str) -> str:
    return f'"{plain_name(class_name)}"'


def _text_part(text: str) -> _Part:
    return {"type": "text", "text": text}


def _photo_part(jpeg: bytes) -> _Part:
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"}}
