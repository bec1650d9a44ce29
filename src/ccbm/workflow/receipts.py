"""Say what a purge or `cc forget` has removed, and what it could not reach."""

from collections import Counter

from ccbm.data.examples import Example
from ccbm.errors import listing
from ccbm.serve.inbox import Inbox, is_inbox
from ccbm.serve.reports.page import is_report
from ccbm.store.decisions import DecisionStore
from ccbm.store.inboxes import inbox_folders
from ccbm.store.layout import Item, Traces
from ccbm.store.store import Store


def describe_erased(counts: Counter[Traces]) -> list[str]:
    """List what an `Erasure` has removed, beside the tasks' examples."""
    removed = []
    if counts[Traces.COPIES]:
        removed.append(f"The copies of {counts[Traces.COPIES]} images or embeddings that a Python program gave")
    if counts[Traces.EXEMPLARS]:
        removed.append(f"Its stored examples, from the replay memory of {counts[Traces.EXEMPLARS]} models")
    removed.append(f"{counts[Traces.EMBEDDINGS]} cached embeddings and sets of patches, and all cached activations")
    if counts[Traces.ANSWERS]:
        removed.append(f"{counts[Traces.ANSWERS]} answers about single photos; the rows learned from them stay")
    if counts[Traces.DECISIONS]:
        removed.append(f"The review's decisions about {counts[Traces.DECISIONS]} photos, and its copies of them")
    if counts[Traces.INBOX]:
        removed.append(f"{counts[Traces.INBOX]} photos in inboxes, with the labels that clients reported")
    if counts[Traces.STRANDED]:
        removed.append(f"The models of {counts[Traces.STRANDED]} rolled-back tasks that can no longer come back")
    if counts[Traces.THUMBNAILS]:
        removed.append(f"{Item.REPORT.pattern} with its thumbnails; the next `cc run` writes it again")
    return removed


def describe_unreached(store: Store, examples: list[Example]) -> list[str]:
    """List where the photos of some examples may still be, beyond the project's reach."""
    remains = []
    copies = store.path(Item.COPIES)
    files = sorted(path for path in {e.path for e in examples} if path.exists() and path.parent != copies)
    if files:
        remains.append(f"{len(files)} of your own files, such as {files[0]}. Delete them yourself")
    keys = {example.key for example in examples}
    sharers = [other.root for other in store.cache_sharers() if _has_any(other, keys)]
    if sharers:
        remains.append(f"The cached embeddings of photos that other projects have too: {listing(sharers)}")
    pages = [path.name for path in sorted(store.root.glob("*.htm*")) if is_report(path)]
    if pages:
        remains.append(f"Pages that you asked for, which may show the photos: {listing(pages)}")
    awaited = DecisionStore(store).awaited_photos()
    if awaited:
        remains.append(f"The copies of {len(awaited)} other photos, whose labels in a review are not learned yet")
    for folder in inbox_folders(store.root):
        if not is_inbox(folder):
            remains.append(f"Whatever is in the inbox that was at {folder}. If it has moved, name it with --inbox")
            continue
        count = len(Inbox(folder).photos())
        if count:
            remains.append(f"{count} other photos in the inbox {folder}, which you may delete at any time")
    return [*remains, "Any report, audit log, backup or other inbox that you keep elsewhere"]


def _has_any(store: Store, keys: set[str]) -> bool:
    return any(not keys.isdisjoint(owner.examples(task).keys) for owner, task in store.every_task())
