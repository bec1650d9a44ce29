"""What people decided in reviews.

All decisions stay in one log. A task that learned some lists their ids in its own folder, so a rollback makes them
pending again, and a redo learned, with nothing rewritten.
"""

import os
import secrets
import time
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from ccbm.core.files import DIGEST_LENGTH, DRAFTS, file_version, read_json, write_bytes, write_json
from ccbm.data.examples import Example
from ccbm.data.originals import inspect_example
from ccbm.data.private_copies import without_metadata
from ccbm.store.fingerprints import PurgedPhotos
from ccbm.store.layout import Item
from ccbm.store.records import read_record
from ccbm.store.store import Store

_LOG_NAME = "decisions.json"
_COPIES = f"{'[0-9a-f]' * DIGEST_LENGTH}.*"


class DecidedPhoto(BaseModel, frozen=True):
    """A photo's digests and place. A `path` inside the project counts from there, so that it moves with it.

    `former` is the class that the project had it in when the decision was made.
    """

    key: str
    path: str
    row: int | None = None
    former: str | None = None
    pixels: tuple[str, ...] = ()
    decoding: int = 0


class Decision(BaseModel, frozen=True):
    """One decision, which one undo takes back.

    `label` gives `photos` the class `class_name`, `keep` says that they have it rightly, and `discard` that they are
    of no use. `answer` says whether that class shows `concept`. `ban` takes the concept from it, or from all classes.
    """

    action: Literal["label", "keep", "discard", "answer", "ban"]
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    time: float = Field(default_factory=time.time)
    photos: tuple[DecidedPhoto, ...] = ()
    class_name: str | None = None
    concept: str = ""
    yes: bool = False

    def __str__(self) -> str:
        photos = "a photo" if len(self.photos) == 1 else f"{len(self.photos)} photos"
        return {
            "label": f"labelled {photos} as {self.class_name}",
            "keep": f"kept {photos} as {self.class_name}",
            "discard": f"discarded {photos}",
            "answer": f"answered that {self.class_name} {'shows' if self.yes else 'does not show'} {self.concept!r}",
            "ban": f"banned {self.concept!r} from {self.class_name or 'all classes'}",
        }[self.action]


class DecisionLog(BaseModel, frozen=True):
    """The decisions in order. `learning` is the task that a review has begun to make, until its export is written."""

    decisions: tuple[Decision, ...] = ()
    learning: int | None = None


class DecisionStore:
    """A project's log of decisions, and its copies of decided photos that an inbox may drop. Writers hold the lock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.path(Item.DECISIONS)
        self._path = self._folder / _LOG_NAME
        self._read: tuple[tuple[int, ...], DecisionLog] | None = None

    def log(self) -> DecisionLog:
        if not self._path.exists():
            return DecisionLog()
        version = file_version(self._path)
        if self._read is None or self._read[0] != version:
            self._read = version, read_record(DecisionLog, self._path)
        return self._read[1]

    def update(self, **fields: object) -> None:
        """Save the log with other `decisions`, or another task that it is `learning`."""
        log = self.log().model_copy(update=fields)
        write_json(self._path, log.model_dump(exclude_defaults=True), indent=None)
        self._read = file_version(self._path), log

    def pending(self) -> list[Decision]:
        """List the decisions that no present task has learned."""
        learned = self._learned_ids(self._store.tasks())
        return [decision for decision in self.log().decisions if decision.id not in learned]

    def mark_learned(self, task: int, decisions: list[Decision]) -> None:
        ids = self._learned_ids([task]) | {decision.id for decision in decisions}
        write_json(self._store.path(Item.LEARNED_DECISIONS, task), sorted(ids), indent=None)

    def _learned_ids(self, tasks: list[int]) -> set[str]:
        paths = (self._store.path(Item.LEARNED_DECISIONS, task) for task in tasks)
        return {decision_id for path in paths if path.exists() for decision_id in read_json(path)}

    def describe_photo(self, example: Example, known: Example | None = None) -> DecidedPhoto:
        """Put a photo into the form in which it is stored. `known` is the project's own example of it, if any."""
        path = str(example.path).removeprefix(f"{self._store.root}{os.sep}")
        example = inspect_example(example)
        return DecidedPhoto(
            key=example.key,
            path=path,
            row=example.row,
            former=known.label if known else None,
            pixels=example.pixels,
            decoding=example.decoding,
        )

    def examples(self, decision: Decision) -> list[Example]:
        label = decision.class_name or ""
        root = self._store.root
        return [
            Example(label, p.key, root / p.path, p.row, pixels=p.pixels, decoding=p.decoding) for p in decision.photos
        ]

    def save_copy(self, example: Example, content: bytes) -> Example:
        """Keep a photo in the project, without its metadata, and return the example that points there."""
        path = self._folder / f"{example.key}{example.path.suffix}"
        write_bytes(path, without_metadata(content), private=True)
        return replace(example, path=path)

    def remove(self, decision: Decision) -> None:
        """Take a decision out of the log."""
        self.update(decisions=tuple(other for other in self.log().decisions if other.id != decision.id))
        if decision.action == "label":
            self.remove_unneeded_copies()

    def remove_unneeded_copies(self) -> None:
        """Delete the copies that no task has, rolled back or not, and that no pending decision labels."""
        unneeded = set(self._folder.glob(_COPIES)) - {example.path for example in self.awaited_photos()}
        for owner, task in self._store.every_task() if unneeded else ():
            unneeded -= {example.path for example in owner.examples(task).all}
        for path in [*unneeded, *self._folder.glob(f"{DRAFTS}*")]:
            path.unlink()

    def awaited_photos(self) -> list[Example]:
        """List the copies of photos whose labels are still to be learned."""
        labelled = (e for decision in self.pending() if decision.action == "label" for e in self.examples(decision))
        return [example for example in labelled if example.path.parent == self._folder]

    def erase(self, purged: PurgedPhotos) -> int:
        """Take purged photos out of the decisions, delete the copies that nothing needs, and count those photos."""
        decisions = self.log().decisions
        keys = purged.find([example for decision in decisions for example in self.examples(decision)])
        left = []
        for decision in decisions:
            photos = tuple(photo for photo in decision.photos if photo.key not in keys)
            if photos or not decision.photos:
                left.append(decision.model_copy(update={"photos": photos}))
        if keys:
            self.update(decisions=tuple(left))
        self.remove_unneeded_copies()
        return len(keys)
