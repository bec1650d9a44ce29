"""The revision that a model's name stands for in this process."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from ccbm.embedding.encoders import PinnedModel

_OpenModel = Callable[[str], PinnedModel]


def current_revision(open_model: _OpenModel, name: str) -> str:
    """Return a model's revision. The hub is asked once, so that all fits of a cross-validation use the same weights."""
    is_local = "local-dir:" in name or Path(name).is_dir()
    return open_model(name).revision if is_local else _ask_hub(open_model, name)


@cache
def _ask_hub(open_model: _OpenModel, name: str) -> str:
    return open_model(name).revision
