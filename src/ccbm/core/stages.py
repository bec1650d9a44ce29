"""What the process is busy with, where that has no units to count: a named stage, or the import of a library."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# Each is told a stage's name, and whether it begins or ends.
stage_listeners: list[Callable[[str, bool], None]] = []


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name a step that may take seconds, such as "Loading the model". Whatever shows progress then shows the name.

    Put it close around a C call that keeps the GIL, since nothing can be written until that call returns.
    """
    listeners = list(stage_listeners)
    for listener in listeners:
        listener(name, True)
    try:
        yield
    finally:
        for listener in listeners:
            listener(name, False)


def library_being_imported(thread: int) -> str | None:
    """Return the library whose import, started by our code, that thread is in the middle of."""
    frame: FrameType | None = sys._current_frames().get(thread)
    library = None
    while frame and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) != "ccbm":
        if frame.f_code.co_name == "<module>":
            library = package
        frame = frame.f_back
    return library if frame else None
