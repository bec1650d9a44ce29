"""Send many requests to a language model. Each reply is stored as it arrives, so nothing is asked twice."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from ccbm.conceptbank.bank import Reply
from ccbm.conceptbank.sources.chat import FIRST_BUDGET, Chat, LanguageModel
from ccbm.conceptbank.sources.lines import reply_lines
from ccbm.conceptbank.sources.photo_prompts import PHOTO_PROMPT, QUESTION_PROMPT
from ccbm.conceptbank.sources.prompts import LIST_PROMPTS, Message
from ccbm.conceptbank.sources.sentences import is_cut_thought
from ccbm.conceptbank.sources.thoughts import may_be_cut_thought
from ccbm.core.files import digest, write_json
from ccbm.core.progress import OnProgress, Progress
from ccbm.errors import CcbmError


@dataclass(frozen=True)
class Request:
    """The `messages` that one prompt sends about one class."""

    class_name: str
    prompt: str
    messages: list[Message]


class _StoredReply(Reply):
    """A reply and the `max_tokens` that it was asked with. The first release's files lack that field."""

    max_tokens: int | None = None


def fetch_replies(
    llm: LanguageModel, requests: Sequence[Request], folder: Path, on_progress: OnProgress
) -> list[Reply]:
    """Return each request's reply. Only those that are not stored in `folder` are asked for.

    The messages, and any photos in them, count towards a file's name and are not stored.
    """
    # The address is not in the key: a local server gets a new port, and stays the same model.
    paths = [folder / f"{digest([llm.model, request.class_name, request.messages])}.json" for request in requests]
    replies = {path: reply for path in paths if (reply := _read_stored_reply(path, llm.max_tokens))}
    if missing := {path: request for path, request in zip(paths, requests, strict=True) if path not in replies}:
        replies |= _send_requests(llm, missing, on_progress)
    return [replies[path] for path in paths]


def _read_stored_reply(path: Path, max_tokens: int | None) -> Reply | None:
    """Return a stored reply, unless asking again may give a better one."""
    try:
        stored = _StoredReply.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if stored.outcome == "truncated" and max_tokens and max_tokens > (stored.max_tokens or FIRST_BUDGET):
        return None
    # The first release stored a server's error as an empty reply, and a cut thought as an answer.
    was_asked_otherwise = "max_tokens" not in stored.model_fields_set or (stored.max_tokens and not max_tokens)
    if was_asked_otherwise and not _holds_answer(stored):
        return None
    return Reply(**stored.model_dump(exclude={"max_tokens"}))


def _holds_answer(reply: Reply) -> bool:
    is_list = reply.prompt in (*LIST_PROMPTS, PHOTO_PROMPT, QUESTION_PROMPT)
    if reply.outcome == "truncated" and (may_be_cut_thought if is_list else is_cut_thought)(reply.text):
        return False
    return reply.outcome == "refused" or bool(reply_lines(reply.text))


def _send_requests(llm: LanguageModel, requests: dict[Path, Request], on_progress: OnProgress) -> dict[Path, Reply]:
    chat = Chat(llm)
    replies: dict[Path, Reply] = {}
    errors: list[CcbmError] = []

    def ask(path: Path, request: Request) -> None:
        if chat.stopped.is_set():
            return
        try:
            text, outcome = chat.ask(request.messages)
        except CcbmError as fault:
            errors.append(fault)
            chat.stopped.set()
            return
        reply = Reply(class_name=request.class_name, prompt=request.prompt, text=text, outcome=outcome)
        write_json(path, reply.model_dump() | {"max_tokens": llm.max_tokens})
        replies[path] = reply

    stage = f"Asking {llm.model}"
    on_progress(Progress(stage, 0, len(requests), "replies"))
    with ThreadPoolExecutor(llm.concurrency) as pool:
        try:
            for future in as_completed([pool.submit(ask, path, request) for path, request in requests.items()]):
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
