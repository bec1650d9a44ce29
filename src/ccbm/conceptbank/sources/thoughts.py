"""Tell a reasoning model's thoughts from its answer."""

import re

from ccbm.core.names import LIST_MARKER, tidy

_NAME = r"(?:\w{1,12}:)?(?:think(?:ing)?|thoughts?|reasoning|reflection|analysis|scratchpad)"
_TAG = re.compile(
    rf"(?P<opening><{_NAME}>|\[THINK\]|\u25c1think\u25b7|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|>analysis|<\|channel>)"
    rf"|</{_NAME}>|\[/THINK\]|\u25c1/think\u25b7|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<\|channel\|>final<\|message\|>|assistantfinal|<channel\|>",
    re.IGNORECASE,
)
_ANSWER_TAG = re.compile(r"</?(?:answer|response|output)>|<\|\w{1,30}\|>", re.IGNORECASE)
_DELIBERATION = re.compile(
    r"\b(?:the user|let me|let['\u2019]s|(?:i|we) (?:need|should|must|have to)|wait,|hmm+|first, i|okay, so"
    r"|(?:thinking|thought) process|analy[sz]e the)(?!\w)",
    re.IGNORECASE,
)
_INTRODUCTION = re.compile(r"(?:(?:sure|certainly|of course|okay)\W+)?[^.!?]*:\**", re.IGNORECASE)
_MAX_BARE_ITEM_WORDS = 6


def strip_thoughts(text: str) -> str:
    """Return a reply without the thoughts that its tags mark."""
    kept: list[str] = []
    start, is_thinking = 0, False
    for tag in _TAG.finditer(text):
        if tag["opening"] and not is_thinking:
            kept.append(text[start : tag.start()])
        elif not is_thinking:  # Some chat templates write the opening tag themselves, so all before was a thought.
            kept.clear()
        start, is_thinking = tag.end(), bool(tag["opening"])
    return _ANSWER_TAG.sub("", "".join(kept) + ("" if is_thinking else text[start:]))


def has_thought_tags(text: str) -> bool:
    return bool(_TAG.search(text))


def deliberates(text: str) -> bool:
    """Whether a text talks to itself, as thoughts do."""
    return bool(_DELIBERATION.search(text))


def may_be_cut_thought(text: str) -> bool:
    """Whether a truncated reply may be a thought that was cut before its only tag, the closing one.

    Thoughts hold lists too, so a reply is trusted only if it opens with its list and does not deliberate.
    """
    if has_thought_tags(text):
        return False
    lines = [tidy(line) for line in text.strip().splitlines()[:9] if line.strip() and not line.startswith("```")]
    if lines[1:] and _INTRODUCTION.fullmatch(lines[0]):
        del lines[0]
    if not lines or deliberates(text):
        return True
    if LIST_MARKER.match(lines[0]) or lines[0].startswith(("[", "{")):
        return False
    items = [item for line in lines for item in line.split(",")]
    return any(len(item.split()) > _MAX_BARE_ITEM_WORDS or re.search(r"[.!?](?: |$)", item) for item in items)
