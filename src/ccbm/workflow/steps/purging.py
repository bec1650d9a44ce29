"""Carry out the purges that have begun, whether by this command or by one that was killed."""

import logging
from collections import Counter

from ccbm.data.datasets import inspect_existing
from ccbm.data.examples import Example, digests_of
from ccbm.errors import CcbmError, listing
from ccbm.store.erasure import Erasure
from ccbm.store.inboxes import clear_purged
from ccbm.store.layout import Item, Traces
from ccbm.store.rollbacks import rollbacks
from ccbm.store.store import Store
from ccbm.workflow.steps.task_keys import tasks_with

log = logging.getLogger(__name__)


def resume_purges(store: Store) -> None:
    """Finish the purges that a kill left. An inbox that refuses leaves them unfinished, and stops no other work."""
    tasks = listing(sorted({task for _, task in store.unfinished_purges()}))
    _store_fingerprints(store)
    try:
        clear_purged(store.root)
    except CcbmError as error:
        log.warning("The purge of task %s is still unfinished. %s", tasks, error)
        return
    finish_purges(store)
    log.warning("Finished the purge of task %s, which had been interrupted.", tasks)


def finish_purges(store: Store) -> Counter[Traces]:
    """Erase the photos of every task whose purge has begun, and only then end those purges."""
    _store_fingerprints(store)
    counts = Erasure(store).run()
    for holder in rollbacks(store):
        for task in filter(holder.aside.is_purging, holder.tasks):
            if holder.is_withdrawn(task):
                holder.delete(task)
            else:  # It was rolled back while its purge was unfinished, and can still come back.
                holder.aside.end_purge(task)
    for task in filter(store.is_purging, store.tasks()):
        store.end_purge(task)
    return counts


def _store_fingerprints(store: Store) -> None:
    """Remember the photos that the unfinished purges still list. From then on the fingerprints say what is erased."""
    for owner, task in store.unfinished_purges():
        if owner.path(Item.EXAMPLES, task).exists():
            examples = owner.stored_examples(task).all
            store.purged_photos().add(with_twins(store, examples if owner is store else select_unused(store, examples)))


def with_twins(store: Store, examples: list[Example]) -> list[Example]:
    """List some photos, and those in any task that have their pixels under other tags."""
    photos = [example for example in inspect_existing(examples) if example.key]
    pixels = {known for photo in photos for known in photo.pixels}
    others = (example for owner, task in (store.every_task() if pixels else ()) for example in owner.examples(task).all)
    return photos + [example for example in others if not pixels.isdisjoint(example.pixels)]


def select_unused(store: Store, examples: list[Example]) -> list[Example]:
    """Keep the photos that no present task has."""
    tasks = tasks_with(store, digests_of(examples))
    in_use = digests_of(example for task in tasks for example in store.examples(task).all)
    return [example for example in examples if example.key and in_use.isdisjoint(example.digests)]
