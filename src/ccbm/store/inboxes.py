"""The inboxes that a project knows of, so that its purges reach them. The slim install imports this too."""

import logging
import os
from pathlib import Path

from ccbm.core.files import digest, read_json, write_json
from ccbm.errors import CcbmError
from ccbm.serve.inbox import Inbox, is_inbox
from ccbm.store.fingerprints import PurgedPhotos
from ccbm.store.layout import Item, is_project

log = logging.getLogger(__name__)


def register_inbox(root: Path, inbox: Inbox) -> None:
    """Leave an inbox's address in the project in `root`, and tell the inbox which photos are purged."""
    # An inbox inside the project moves with it.
    address = str(inbox.folder).removeprefix(f"{root.resolve()}{os.sep}")
    try:
        inbox.shut_out(PurgedPhotos(root / Item.FINGERPRINTS.pattern))
    except CcbmError as error:  # An inbox that can only be read can still be reviewed.
        log.warning("%s", error)
    if not (path := root / Item.INBOXES.pattern.format(digest(address))).exists():
        write_json(path, address)


def register_served(served: Path, inbox: Inbox) -> None:
    """Register a server's inbox with the project that it serves, or in whose folder the `served` file lies."""
    root = served if served.is_dir() else served.parent
    try:
        if is_project(root):
            return register_inbox(root, inbox)
    except OSError as error:  # A server may have its project read-only.
        log.warning("Cannot write %s: %s.", error.filename, error.strerror)
    log.warning("A project's purges reach this inbox only once it has reviewed it, or with: cc purge --inbox DIR")


def inbox_folders(root: Path) -> list[Path]:
    """List the folders of the project's inboxes, those that are gone included."""
    return sorted((root / read_json(path)).resolve() for path in root.glob(Item.INBOXES.pattern.format("*")))


def open_inboxes(root: Path) -> list[Inbox]:
    return [Inbox(folder) for folder in inbox_folders(root) if is_inbox(folder)]
