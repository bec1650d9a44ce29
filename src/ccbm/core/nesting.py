"""Parse JSON and TOML no deeper than the limit, since all that later walks a value recurses."""

import json
from collections.abc import Callable
from typing import Any

from ccbm.core import limits

_CONTAINERS = (list, dict)


def parse_nested(text: str | bytes, place: object, parse: Callable[[Any], Any] = json.loads) -> Any:
    """Return `parse(text)`, unless it is nested past the limit. The parser's own errors pass through."""
    try:
        value = parse(text)
    except RecursionError:
        raise limits.NESTING.error(place) from None
    if len(text) <= 2 * limits.NESTING.most:  # Each level takes two characters. Most rows of JSON Lines end here.
        return value
    level = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(limits.NESTING.most):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, _CONTAINERS)
        ]
    if level:
        raise limits.NESTING.error(place)
    return value
