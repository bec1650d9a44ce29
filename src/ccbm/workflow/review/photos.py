"""The photos that a review deals with: those that the project has, and those of an inbox."""

import logging
from dataclasses import replace
from functools import cached_property
from itertools import compress

from ccbm.data.examples import Example
from ccbm.errors import CcbmError
from ccbm.serve.inbox import Inbox, KeptPhoto
from ccbm.store.decisions import DecisionStore
from ccbm.store.inboxes import inbox_folders, open_inbox, register_inbox
from ccbm.store.store import Store
from ccbm.workflow.steps.embed import fill_caches
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


class KnownPhotos:
    """A project's photos as they stand now, under their classes' present names."""

    def __init__(self, store: Store) -> None:
        standing, self.catalogue = StandingExamples(store), store.catalogue()
        self._splits = [standing.split(task) for task in store.tasks()]

    @cached_property
    def training(self) -> dict[str, Example]:
        """Each training photo by its digest."""
        names = {name: self.catalogue.current(name) for split in self._splits for name in split.classes}
        return {e.key: replace(e, label=names[e.label]) for split in self._splits for e in split.training}

    @cached_property
    def by_class(self) -> dict[str, list[Example]]:
        classes: dict[str, list[Example]] = {}
        for example in self.training.values():
            classes.setdefault(example.label, []).append(example)
        return classes

    @cached_property
    def _test_keys(self) -> set[str]:
        return {example.key for split in self._splits for example in split.test}

    def present_name(self, name: str) -> str:
        """Return the project's spelling of a class, or a new name as it is."""
        return self.catalogue.current(name) if name in self.catalogue else name

    def tells_nothing_new(self, photo: KeptPhoto) -> bool:
        """Say whether the project has an inbox's photo already, and learns it under any label that was reported."""
        known = self.training.get(photo.key)
        if photo.label is None:
            return known is not None or photo.key in self._test_keys
        return known is not None and known.label == self.present_name(photo.label)


def read_inbox(workspace: Workspace, inbox: Inbox, known: KnownPhotos) -> dict[Example, KeptPhoto]:
    """List and embed an inbox's photos that are news to the project. A server may drop some meanwhile."""
    register_inbox(workspace.store.root, inbox)
    kept = {Example("", p.key, p.path): p for p in inbox.photos() if not known.tells_nothing_new(p)}
    examples = list(compress(kept, ~workspace.store.purged_photos().mask([example.key for example in kept])))
    while True:
        try:
            problems = fill_caches(workspace.embedders, examples, [], None).problems
            return {example: kept[example] for example in examples if example.key not in problems}
        except CcbmError:
            if (left := [example for example in examples if example.path.exists()]) == examples:
                raise
            examples = left


def clear_inboxes(store: Store, decisions: DecisionStore) -> None:
    """Delete from the project's inboxes the photos that it has, or that a decision has settled since they came."""
    if not (folders := inbox_folders(store.root)):
        return
    known = KnownPhotos(store)
    decided_at = {photo.key: decision.time for decision in decisions.log().decisions for photo in decision.photos}
    for folder in folders:
        try:
            if inbox := open_inbox(folder):
                inbox.remove(p.key for p in inbox.photos() if known.tells_nothing_new(p) or is_decided(p, decided_at))
        except (CcbmError, OSError) as error:
            log.warning("The reviewed photos cannot be deleted from %s: %s", folder, error)


def is_decided(photo: KeptPhoto, decided_at: dict[str, float]) -> bool:
    """Say whether a person has decided on an inbox's photo. A later report opens it again."""
    return photo.key in decided_at and (photo.label is None or photo.time <= decided_at[photo.key])
