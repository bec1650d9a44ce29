"""A matplotlib figure that needs no display and leaves the caller's settings alone."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ccbm.core.files import atomic_write
from ccbm.errors import CcbmError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".svg", ".png", ".pdf")


@contextmanager
def canvas(path: Path | None, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of `width` x `height` inches, and write it to any `path` once the block has drawn it."""
    if path and path.suffix.lower() not in _SUFFIXES:
        raise CcbmError(f"A picture's file name ends in {', '.join(_SUFFIXES)}, unlike {path}.")
    from ccbm.plots.figures import new_figure

    with new_figure(width, height) as figure:
        yield figure
        if path:
            with atomic_write(path) as draft, warnings.catch_warnings():
                if path.suffix.lower() == ".svg":
                    warnings.filterwarnings("ignore", "Glyph .* missing from font")
                figure.savefig(draft, dpi=150, bbox_inches="tight", facecolor="white")
