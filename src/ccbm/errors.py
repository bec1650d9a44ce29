"""The errors that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class CcbmError(Exception):
    """Bad input or a step out of order. The message gives the fault, the value and what to do."""


class ImageError(CcbmError):
    """One image cannot be used. Batch jobs skip it and go on."""


class DataGoneError(CcbmError):
    """A task's images are neither on disk nor in the cache."""


class UntraceableError(CcbmError):
    """A network cannot be written as ONNX."""


def suggestion(value: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to a mistyped value, or nothing."""
    nearest = get_close_matches(value, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def stop_if_strict(strict: bool, place: object, problem: str) -> None:
    """Called for each image that would be skipped."""
    if strict:
        raise CcbmError(f"{place}: {problem}. Mend or delete it, or leave out --strict to skip it.")
