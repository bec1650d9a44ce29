"""Concepts from a language model. Each reply is stored as it arrives, so nothing is asked twice."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from ccbm.conceptbank.bank import Proposals, Reply
from ccbm.conceptbank.sources.chat import Chat, LanguageModel
from ccbm.conceptbank.sources.lines import phrases_in_reply
from ccbm.conceptbank.sources.prompts import LIST_PROMPTS, Message, conversations
from ccbm.conceptbank.sources.sentences import concepts_in_sentences
from ccbm.core.files import digest, write_json
from ccbm.core.progress import OnProgress, Progress, silent
from ccbm.errors import CcbmError, listing


@dataclass(frozen=True)
class _Request:
    class_name: str
    prompt: str
    messages: list[Message]
    path: Path


def request_replies(
    llm: LanguageModel, classes: list[str], folder: Path, on_progress: OnProgress = silent
) -> list[Reply]:
    """Return every prompt's replies for every class. Only those that are not stored in `folder` are asked for."""
    requests = []
    for name in classes:
        for prompt in dict.fromkeys(llm.prompts):
            for messages in conversations(prompt, name, llm.domain, llm.visual_only):
                # The address is not in the key: a local server gets a new port, and stays the same model.
                path = folder / f"{digest([llm.model, name, messages])}.json"
                requests.append(_Request(name, prompt, messages, path))
    replies = {request.path: reply for request in requests if (reply := _read_stored_reply(request.path))}
    if missing := [request for request in requests if request.path not in replies]:
        replies |= _send_requests(llm, missing, on_progress)
    return [replies[request.path] for request in requests]


def _read_stored_reply(path: Path) -> Reply | None:
    try:
        return Reply.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _send_requests(llm: LanguageModel, requests: list[_Request], on_progress: OnProgress) -> dict[Path, Reply]:
    chat = Chat(llm)
    replies: dict[Path, Reply] = {}
    errors: list[CcbmError] = []

    def ask(request: _Request) -> None:
        if chat.stopped.is_set():
            return
        try:
            text, outcome = chat.ask(request.messages)
        except CcbmError as fault:
            errors.append(fault)
            chat.stopped.set()
            return
        reply = Reply(class_name=request.class_name, prompt=request.prompt, text=text, outcome=outcome)
        write_json(request.path, reply.model_dump())
        replies[request.path] = reply

    stage = f"Asking {llm.model}"
    on_progress(Progress(stage, 0, len(requests), "replies"))
    with ThreadPoolExecutor(llm.concurrency) as pool:
        try:
            for future in as_completed([pool.submit(ask, request) for request in requests]):
                future.result()
                if replies:
                    on_progress(Progress(stage, len(replies), len(requests), "replies"))
        finally:
            chat.stopped.set()  # Requests under way still finish and are stored.
    if errors:
        stored_note = (
            f" {len(replies)} of {len(requests)} replies are stored and will not be asked again." if replies else ""
        )
        raise CcbmError(f"{errors[0]}{stored_note}")
    return replies


def _extract_phrases(reply: Reply) -> list[str]:
    if reply.outcome == "refused":
        return []
    if reply.prompt in LIST_PROMPTS:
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
        raise CcbmError(
            f"The language model gave no concepts. {' '.join(notices)} "
            "Try another model, or delete the project's replies folder to ask again."
        )
    return proposals, notices
