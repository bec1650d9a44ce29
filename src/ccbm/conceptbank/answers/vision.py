"""Answers from a vision model that is shown a few photos of each class."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ccbm.conceptbank.bank import Reply
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.conceptbank.sources.llm import Request, fetch_replies
from ccbm.conceptbank.sources.prompts import QUESTION_PROMPT, question_conversations
from ccbm.conceptbank.sources.reply_text import reply_lines
from ccbm.core.progress import OnProgress, silent
from ccbm.errors import CcbmError, listing

log = logging.getLogger(__name__)

# The word alone, in any emphasis. More words can take it back: "No idea", or "Yes, but not in these photos".
_YES_OR_NO = re.compile(r"[\s*_`\"']*(?:answer[\s*]*:[\s*]*)?(yes|no)[\s*_`\"'.!]*", re.IGNORECASE)


def answer_questions(
    llm: LanguageModel,
    questions: Sequence[tuple[str, str]],
    photos: Mapping[str, list[bytes]],
    folder: Path,
    on_progress: OnProgress = silent,
) -> list[tuple[str, str, bool]]:
    """Ask each (class, concept) question once, and return (class, concept, whether the class has it) in their order.

    `photos` holds each class's JPEGs, and a class without any is skipped. So is a question whose reply is not a plain
    yes or no. Only the replies that are not stored in `folder` are asked for.
    """
    if not llm.show_photos:
        raise CcbmError(f"{llm.model} must see photos to answer questions. Allow that with --show-photos.")
    asked = [(name, concept) for name, concept in dict.fromkeys(questions) if photos.get(name)]
    concepts_by_class: dict[str, list[str]] = {}
    for name, concept in asked:
        concepts_by_class.setdefault(name, []).append(concept)
    requests = {}
    for name, concepts in concepts_by_class.items():
        conversations = question_conversations(name, photos[name], concepts, llm.domain)
        for concept, messages in zip(concepts, conversations, strict=True):
            requests[name, concept] = Request(name, QUESTION_PROMPT, messages)
    replies = fetch_replies(llm, list(requests.values()), folder, on_progress)
    answers = dict(zip(requests, map(_parse_answer, replies), strict=True))
    unclear = [name for (name, _), answer in answers.items() if answer is None]
    if unclear:
        log.warning(
            "%d of %d replies were unclear or refused, and count as no answer (%s).",
            len(unclear),
            len(asked),
            listing(dict.fromkeys(unclear)),
        )
    in_order = ((name, concept, answers[name, concept]) for name, concept in asked)
    return [(name, concept, answer) for name, concept, answer in in_order if answer is not None]


def _parse_answer(reply: Reply) -> bool | None:
    match = _YES_OR_NO.fullmatch(" ".join(reply_lines(reply.text)))
    return match[1].lower() == "yes" if match and reply.outcome == "complete" else None
