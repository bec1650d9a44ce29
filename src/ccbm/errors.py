"""The errors that a user can mend."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pydantic import ValidationError


class CcbmError(Exception):
    """Bad input or a step out of order. The message gives the fault, the value and what to do."""


class ArgumentError(CcbmError, TypeError, ValueError):
    """A Python call got an argument of the wrong type or shape. It is also what Python and scikit-learn raise then."""


class NothingNewError(CcbmError):
    """The project has all of the data that it was given."""


class ImageError(CcbmError):
    """One image cannot be used. Batch jobs skip it and go on."""


class DataGoneError(CcbmError):
    """A task's images are neither on disk nor in the cache."""


class UntraceableError(CcbmError):
    """A network cannot be written as ONNX."""


def suggestion(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice nearest to a mistyped value, or an empty string."""
    nearest = get_close_matches(value, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def abbreviate(value: object, length: int = 60) -> str:
    """Return the start of a value's `repr`, for a message."""
    try:
        text = repr(value)
    except ValueError:  # Python declines to write out a number of thousands of digits.
        return "a number too long to show"
    return text if len(text) <= length else f"{text[:length]}..."


def describe(value: object) -> str:
    """Say what a wrong argument is: its type with its shape, or with the start of its value."""
    kind = type(value).__name__
    shape = getattr(value, "shape", None)
    if shape:
        return f"the {kind} of shape {tuple(shape)}"
    return "None" if value is None else f"the {kind} {abbreviate(value, 40)}"


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items for a message, and count the rest."""
    words = [str(item) for item in items]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more


def stop_if_strict(strict: bool, place: object, problem: str) -> None:
    """Raise for an image that would otherwise be skipped, if `--strict` was given."""
    if strict:
        raise CcbmError(f"{place}: {problem}. Mend or delete it, or leave out --strict to skip it.")


def check_strategy_name(name: str, known: Collection[str], scope: str = "") -> None:
    """Raise unless `name` is one of the `known` strategies. `scope` says which kind, as in " for a whole network"."""
    if name not in known:
        raise CcbmError(
            f"There is no strategy {name!r}{scope}.{suggestion(name, known)} Choose from: {', '.join(known)}."
        )


def check_format_version(path: object, version: object, newest: int) -> None:
    """Raise if the file at `path` has a newer format than this release reads."""
    if isinstance(version, int) and version > newest:
        raise CcbmError(f"{path} has format {abbreviate(version)}; this ccbm reads up to {newest}. Upgrade ccbm.")


class InvalidField(NamedTuple):
    """The first fault that pydantic found. `name` is dotted, and `is_unknown` marks a field that does not exist."""

    name: str
    value: object
    problem: str
    is_unknown: bool

    @classmethod
    def of(cls, error: "ValidationError") -> "InvalidField":
        fault = error.errors()[0]
        return cls(".".join(map(str, fault["loc"])), fault["input"], fault["msg"], fault["type"] == "extra_forbidden")
