"""Concepts from a language model, which goes by the names of the classes or is shown their photos."""

from collections.abc import Mapping
from pathlib import Path

from ccbm.conceptbank.bank import Proposals, Reply
from ccbm.conceptbank.sources.chat import LanguageModel
from ccbm.conceptbank.sources.lines import phrases_in_reply
from ccbm.conceptbank.sources.photo_prompts import PHOTO_PROMPT, concepts_conversation
from ccbm.conceptbank.sources.prompts import LIST_PROMPTS, conversations
from ccbm.conceptbank.sources.replies import Request, fetch_replies
from ccbm.conceptbank.sources.sentences import concepts_in_sentences
from ccbm.core.progress import OnProgress, silent
from ccbm.errors import CcbmError, listing


def request_replies(
    llm: LanguageModel,
    classes: list[str],
    folder: Path,
    on_progress: OnProgress = silent,
    photos: Mapping[str, list[bytes]] | None = None,
    look_alikes: Mapping[str, list[str]] | None = None,
) -> list[Reply]:
    """Return every prompt's replies for every class. Only those that are not stored in `folder` are asked for.

    With `llm.show_photos`, a class that has JPEGs in `photos` is shown beside its `look_alikes`, and that request
    replaces the guesses at its looks. Otherwise `photos` and `look_alikes` are ignored.
    """
    shown = photos if photos and llm.show_photos else {}
    requests = []
    for name in classes:
        prompts = dict.fromkeys(llm.prompts)
        if shown.get(name):
            messages = concepts_conversation(name, shown, (look_alikes or {}).get(name, []), llm.domain)
            requests.append(Request(name, PHOTO_PROMPT, messages))
            if llm.visual_only:  # Otherwise "features" also asks for what no photo shows.
                prompts.pop("features", None)
        for prompt in prompts:
            requests += [
                Request(name, prompt, messages) for messages in conversations(prompt, name, llm.domain, llm.visual_only)
            ]
    return fetch_replies(llm, requests, folder, on_progress)


def _extract_phrases(reply: Reply) -> list[str]:
    if reply.outcome == "refused":
        return []
    if reply.prompt in (*LIST_PROMPTS, PHOTO_PROMPT):
        return phrases_in_reply(reply.text, reply.outcome == "truncated")
    return concepts_in_sentences(reply.text, reply.class_name, reply.outcome == "truncated")


def read_replies(replies: list[Reply], visual_only: bool = True) -> tuple[Proposals, list[str]]:
    """Return the phrases that the replies propose, and notices about those that gave less than they should.

    Surroundings and kinds are guesses about the photos ("a cashier" for a banana), so with
    `visual_only` they count only where the images confirm them.
    """
    proposals = Proposals()
    classes_by_problem: dict[str, list[str]] = {}
    for reply in replies:
        phrases = _extract_phrases(reply)
        by_class = proposals.offered if visual_only and reply.prompt in ("context", "superclass") else proposals.own
        by_class.setdefault(reply.class_name, []).extend(phrases)
        if reply.outcome != "complete" or not phrases:
            problem = "without a list" if reply.outcome == "complete" else reply.outcome
            classes_by_problem.setdefault(problem, []).append(reply.class_name)
    notices = [
        f"{len(names)} of {len(replies)} replies were {problem} ({listing(dict.fromkeys(names))})."
        for problem, names in classes_by_problem.items()
    ]
    if not any([*proposals.own.values(), *proposals.offered.values()]):
        advice = (
            "A reasoning model needs room to think: raise --max-tokens, or try another model."
            if "truncated" in classes_by_problem
            else "Try another model, or delete the project's replies folder to ask again."
        )
        raise CcbmError(f"The language model gave no concepts. {' '.join(notices)} {advice}")
    return proposals, notices
