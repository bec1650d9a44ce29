"""One request to OpenAI, or to any server that speaks its chat protocol."""

import os
import re
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import urlsplit

from ccbm.conceptbank.sources.lines import reply_lines
from ccbm.conceptbank.sources.photo_prompts import count_photos
from ccbm.conceptbank.sources.prompts import LIST_PROMPTS, PROMPT_NAMES, Message
from ccbm.errors import CcbmError

Outcome = Literal["complete", "truncated", "refused"]

_MAX_ATTEMPTS = 5
_FIRST_WAIT = 1.0
_MAX_WAIT = 60.0
# A list needs few tokens, but a reasoning model can spend them all before it writes a word.
_TOKEN_BUDGETS = (200, 8000)
_REJECTED_CONTENT = (400, 413, 415, 422)
_ABOUT_IMAGES = re.compile(r"\b(?:images?|image_url|multi-?modal)\b", re.IGNORECASE)


class _TransientError(Exception):
    """A fault that another attempt may not meet."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


@dataclass(frozen=True)
class LanguageModel:
    """A chat model that proposes concepts, and what to ask it.

    Args:
        model: The model's name, as its server knows it.
        base_url: The address of any server that speaks OpenAI's chat protocol. By default `OPENAI_BASE_URL`,
            or else OpenAI.
        api_key: By default `OPENAI_API_KEY`. A local server needs none.
        domain: What the photos show, such as "groceries in a Swedish shop".
        prompts: What to ask about each class. By default LF-CBM's "features", "context" and "superclass".
            LG-CBM's are "sentences", "food-sentences", "flower-sentences" and "car-sentences".
        visual_only: Ask for nothing but what a photo can show.
        concurrency: How many requests to send at once.
        timeout: How many seconds to wait for each reply.
        show_photos: Send a few training photos of each class to the model, which must be a vision model.
            Without this, no photo leaves the machine.

    Example:
        llm = LanguageModel("my-model", base_url="http://127.0.0.1:8080/v1", domain="groceries")
        Project("shop").build_concepts(llm=llm)
    """

    model: str
    base_url: str | None = field(default=None, repr=False, kw_only=True)
    api_key: str | None = field(default=None, repr=False, kw_only=True)
    domain: str | None = field(default=None, kw_only=True)
    prompts: tuple[str, ...] = field(default=LIST_PROMPTS, kw_only=True)
    visual_only: bool = field(default=True, kw_only=True)
    concurrency: int = field(default=4, kw_only=True)
    timeout: float = field(default=180.0, kw_only=True)
    show_photos: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not self.prompts or set(self.prompts) - set(PROMPT_NAMES):
            raise CcbmError(f"The prompts are {', '.join(PROMPT_NAMES)}, not {', '.join(self.prompts)!r}.")
        if self.concurrency < 1 or self.timeout <= 0:
            raise CcbmError(f"Concurrency ({self.concurrency}) and timeout ({self.timeout}) must be above 0.")
        if self.base_url and not re.match(r"https?://[^/\s]", self.base_url):
            raise CcbmError("The base URL must start with http:// or https://, as in http://127.0.0.1:8080/v1.")


class Chat:
    """A client that sends chat requests, from any number of threads. Nothing connects before the first."""

    def __init__(self, llm: LanguageModel) -> None:
        self._llm = llm
        self._url = llm.base_url or os.environ.get("OPENAI_BASE_URL") or None
        self._key = (llm.api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        # A URL can hold a password or a key, so only its host is ever shown.
        self._server = urlsplit(self._url).netloc.rpartition("@")[2] if self._url else "OpenAI"
        self.stopped = threading.Event()

    @cached_property
    def _client(self) -> Any:
        import openai

        if not self._key and not self._url:
            raise CcbmError("OpenAI needs a key. Set OPENAI_API_KEY, or name a local server with --base-url.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise CcbmError("The API key has characters that no key has. Check OPENAI_API_KEY.")
        # Retries are ours: the client's own would also repeat a request that failed for lack of credit.
        return openai.OpenAI(api_key=self._key or "none", base_url=self._url, timeout=self._llm.timeout, max_retries=0)

    def ask(self, messages: list[Message]) -> tuple[str, Outcome]:
        for budget in _TOKEN_BUDGETS:
            text, outcome = self._request_with_retries(messages, budget)
            if outcome != "truncated" or reply_lines(text):
                break
        return self._redact_key(text), outcome

    def _request_with_retries(self, messages: list[Message], budget: int) -> tuple[str, Outcome]:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                return self._request(messages, budget)
            except _TransientError as fault:
                reason = str(fault)
                wait = _FIRST_WAIT * 2 ** (attempt - 1) if fault.wait is None else fault.wait
            if attempt == _MAX_ATTEMPTS or self.stopped.wait(min(wait, _MAX_WAIT)):
                break
        raise self._error(f"{reason} ({attempt} attempts). Check the server, then run the command again")

    def _request(self, messages: list[Message], budget: int) -> tuple[str, Outcome]:
        import openai

        # Errors are raised `from None`: the client's own may quote the key, and a traceback would show it.
        try:
            # No temperature: some models reject any.
            reply = self._client.chat.completions.create(
                model=self._llm.model, messages=messages, max_completion_tokens=budget
            )
        except openai.APITimeoutError:
            raise _TransientError(f"did not answer within {self._llm.timeout:g} s") from None
        except openai.APIConnectionError:
            raise _TransientError("cannot be reached") from None
        except openai.APIStatusError as error:
            if error.code in ("content_filter", "content_policy_violation"):
                return "", "refused"
            raise self._status_error(error, count_photos(messages)) from None
        except (openai.APIError, ValueError):
            raise _TransientError("sent a reply that is not valid JSON") from None
        if isinstance(reply, str):
            raise self._error("answered with a web page, not a chat reply. Check --base-url; it often ends in /v1")
        return _parse_reply(reply)

    def _status_error(self, error: Any, photo_count: int) -> Exception:
        detail = error.body.get("message") if isinstance(error.body, dict) else None
        reason = f"answered {error.status_code} ({self._redact_key(str(detail or error.response.reason_phrase))[:200]})"
        if "insufficient_quota" in (error.code, error.type):
            return self._error(f"{reason}. The account is out of credit")
        if error.status_code in (401, 403):  # These often quote part of the key.
            return self._error(f"answered {error.status_code}: it does not accept the key. Check OPENAI_API_KEY")
        # Photos for a text-only model get a 400 from most servers, but a 404 or a 500 that names images on some.
        blames_images = error.status_code != 429 and _ABOUT_IMAGES.search(str(detail or ""))
        if photo_count and (error.status_code in _REJECTED_CONTENT or blames_images):
            return self._error(
                f"{reason} to a request with photos. Check that {self._llm.model!r} is a vision model "
                f"and that its server takes {photo_count} at a time, or leave out --show-photos"
            )
        if error.status_code in (408, 409, 429) or error.status_code >= 500:
            retry_after = error.response.headers.get("retry-after", "")
            return _TransientError(reason, float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else None)
        return self._error(f"{reason}. Check the model's name ({self._llm.model!r}) and --base-url")

    def _error(self, problem: str) -> CcbmError:
        return CcbmError(f"The language model at {self._server} {problem}.")

    def _redact_key(self, text: str) -> str:
        # A short key is a stand-in such as "x", and would match ordinary words.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _parse_reply(reply: Any) -> tuple[str, Outcome]:
    choices = getattr(reply, "choices", None)
    message = getattr(choices[0], "message", None) if isinstance(choices, list) and choices else None
    if message is None or choices is None:
        raise _TransientError("sent a reply without choices")
    refusal, content = getattr(message, "refusal", None), getattr(message, "content", None)
    if refusal or choices[0].finish_reason == "content_filter":
        return str(refusal or ""), "refused"
    text = content if isinstance(content, str) else ""
    return text, "truncated" if choices[0].finish_reason == "length" else "complete"
