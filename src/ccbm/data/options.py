"""What a user may say about data that can be read in more than one way."""

from typing import TypedDict


class ReadOptions(TypedDict, total=False):
    """Keyword arguments of every call that adds data. Each has a flag of the same name."""
