"""What a chat server's reply says. Servers that speak OpenAI's protocol differ most in how they fail."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

Outcome = Literal["complete", "truncated", "refused"]

_FAILED = ("error", "abort", "insufficient_system_resource")
_TRUNCATED = ("length", "model_length", "max_tokens")
_MAX_ERROR_LENGTH = 2000
_BUDGET_FIELD = re.compile(r"max_(?:completion_|new_|output_)?tokens")
_UNSUPPORTED = re.compile(r"unsupported|not supported|unrecognized|unknown|unexpected|not permitted|extra_forbidden")
_TOO_SMALL = re.compile(r"limit was reached|higher max_|below minimum|too (?:small|low)|must be at least")
_TOO_LARGE = re.compile(r"too (?:large|high)|at most|less than|greater than|exceed|maximum|range|<=")
_CONTEXT_FULL = re.compile(r"context[ _](?:length|size|window|limit)|max_model_len|request too large.*tokens")


@dataclass(frozen=True)
class Completion:
    """A reply's text. `has_reasoning` says that the server kept the model's thoughts apart from it."""

    text: str
    outcome: Outcome
    has_reasoning: bool = False


class ServerError(Exception):
    """A failure that a server reported, by its HTTP status or inside a 200. `status` is the one that it stands for."""

    def __init__(self, http_status: int, error: object, retry_after: str = "") -> None:
        code = _field(error, "code")
        inner_status = int(code) if isinstance(code, int | str) and re.fullmatch(r"[45]\d\d", str(code)) else 502
        self.status = inner_status if http_status == 200 else http_status
        self.is_inside_reply = http_status == 200
        self.codes = (code, _field(error, "type"))
        self.wait = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else None
        # A router's own message says little, and it passes on the provider's as `raw`.
        parts = (_field(error, "message") or _field(error, "detail") or error, _field(_field(error, "metadata"), "raw"))
        self.text = _valid_unicode(" ".join(_as_text(part) for part in parts if part)[:_MAX_ERROR_LENGTH])
        may_blame_request = self.status in (400, 403, 413, 422, 500, 502)
        self._words = self.text.lower() if may_blame_request else ""

    @property
    def is_moderation(self) -> bool:
        is_flagged = self.status == 403 and "flagged" in self._words
        return is_flagged or self.codes[0] in ("content_filter", "content_policy_violation")

    def refuses_field(self, name: str) -> bool:
        return name in self._words and bool(_UNSUPPORTED.search(self._words))

    @property
    def wants_larger_budget(self) -> bool:
        return bool(_BUDGET_FIELD.search(self._words) and _TOO_SMALL.search(self._words))

    @property
    def wants_smaller_budget(self) -> bool:
        is_over_limit = _BUDGET_FIELD.search(self._words) and _TOO_LARGE.search(self._words)
        return bool(is_over_limit or _CONTEXT_FULL.search(self._words))


def read_completion(reply: object) -> Completion | None:
    """Read the JSON of a 200, or raise the `ServerError` that it holds. Without a message, return None."""
    choices = _field(reply, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    finish_reason = _field(choice, "finish_reason")
    message = _field(choice, "message")
    error = _field(reply, "error") or _field(choice, "error")
    if not error and _field(reply, "object") == "error":
        error = reply
    if error:
        raise ServerError(200, error)
    if finish_reason in _FAILED:
        raise ServerError(200, f"finish_reason {finish_reason!r}: {_text_of(_field(message, 'content'))}".strip(": "))
    if not isinstance(message, dict):
        return None
    content = message.get("content")
    refusal = _text_of(message.get("refusal")) or _join_parts(content, "refusal")
    if refusal or finish_reason == "content_filter":
        return Completion(refusal, "refused")
    text = _text_of(content)
    reasoning = _text_of(message.get("reasoning_content") or message.get("reasoning"))
    is_truncated = finish_reason in _TRUNCATED
    if is_truncated and text.strip() == reasoning.strip():  # Some servers copy an unfinished thought into the content.
        text = ""
    return Completion(text, "truncated" if is_truncated else "complete", bool(reasoning))


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _text_of(content: object) -> str:
    return _valid_unicode(content) if isinstance(content, str) else _join_parts(content, "text")


def _join_parts(content: object, kind: str) -> str:
    """Join the parts of one kind in a list. Those of another, such as "thinking", are left out."""
    parts = content if isinstance(content, list) else [content]
    texts = (_field(part, kind) for part in parts if _field(part, "type") in (kind, f"output_{kind}", None))
    return _valid_unicode("".join(text for text in texts if isinstance(text, str)))


def _valid_unicode(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair, which no file can hold.


def _as_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return ""
