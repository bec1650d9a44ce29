"""See every change to a folder, by whatever route Python makes it."""

import os
import sys
from contextlib import contextmanager
from functools import cache

_watchers = []


def _hook(event, arguments):
    if not _watchers or event not in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        return
    if isinstance(arguments[0], int) or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    (root, watcher), path = _watchers.pop(), os.fsdecode(arguments[0])  # So that the watcher's own writes go unseen.
    try:
        inside = path.startswith(root) or not os.path.isabs(path)  # noqa: PTH117 - `rmtree` gives bare names
        if inside and not path.endswith(".lock") and not (event == "os.mkdir" and os.path.isdir(path)):  # noqa: PTH112
            watcher(event)
    finally:
        _watchers.append((root, watcher))


@cache
def _install():
    sys.addaudithook(_hook)


@contextmanager
def before_each_write(root, watcher):
    """`watcher` gets the audit event's name, and may raise."""
    _install()
    _watchers.append((str(root), watcher))
    try:
        yield
    finally:
        _watchers.clear()
