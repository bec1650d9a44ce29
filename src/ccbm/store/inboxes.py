"""The inboxes that a project knows of, so that its purges reach them. The slim install imports this too."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ccbm.core.files import digest, file_version, read_json, write_json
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
    path = root / Item.INBOXES.pattern.format(digest(address))
    if not path.exists():
        write_json(path, address)


class ServedInbox:
    """The inbox of a server for a project, or for the file `served` in a project's folder.

    The server deletes purged photos itself too. A purge cannot if the project was read-only to the server, and so
    never got the inbox's address, or if the inbox belongs to the server's own account.
    """

    def __init__(self, served: Path, inbox: Inbox) -> None:
        root = served if served.is_dir() else served.parent
        self._inbox = inbox
        self._fingerprints = root / Item.FINGERPRINTS.pattern
        self._version: tuple[int, ...] = ()
        if not is_project(root):
            log.warning(
                "A project's purges reach this inbox only once it has reviewed it, or with: cc purge --inbox DIR"
            )
            return
        with suppress(OSError):
            register_inbox(root, inbox)

    def follow_purges(self) -> None:
        version = file_version(self._fingerprints) if self._fingerprints.exists() else self._version
        if version != self._version:
            self._version = version
            self._inbox.shut_out(PurgedPhotos(self._fingerprints))


def inbox_folders(root: Path) -> list[Path]:
    """List the folders of the project's inboxes, those that are gone included."""
    return sorted((root / read_json(path)).resolve() for path in root.glob(Item.INBOXES.pattern.format("*")))


def open_inbox(folder: Path) -> Inbox | None:
    """Open the inbox in `folder`, unless it is gone."""
    try:
        return Inbox(folder) if is_inbox(folder) else None
    except OSError as error:
        raise CcbmError(f"Cannot open the inbox {folder}: {error.strerror}. Run this as its owner.") from error


def clear_purged(root: Path) -> int:
    """Delete the purged photos from the project's inboxes, and count them."""
    purged = PurgedPhotos(root / Item.FINGERPRINTS.pattern)
    return sum(inbox.shut_out(purged) for inbox in map(open_inbox, inbox_folders(root)) if inbox)
