"""Whether the project's own exported files hold its present models. This loads neither them nor onnx."""

from pathlib import Path

from ccbm.core.files import digest
from ccbm.onnx_io.files import read_provenance
from ccbm.settings import DEFAULT_UNKNOWN_SHARE
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.steps.status import State

_HEAD_NAME = "task-{task}-{digest}.onnx"
_DIGEST_LENGTH = 12


def export_state(store: Store) -> State:
    """Say where `model.onnx` stands. One that was asked to hold an earlier task is ready until the next change."""
    made = read_provenance(store.path(Item.EXPORT))
    if made is None or not store.latest_task():
        return "missing"
    record = store.model(made.task)
    if record is None or (made.model_digest, made.edits) != (record.weights, list(map(str, record.edits))):
        return "stale"
    if made.unknown_share not in (None, store.settings.unknown.share):
        return "stale"
    asked = store.export_record()
    is_wanted = made.task == store.latest_task() or (asked.task, asked.latest) == (made.task, digest_latest(store))
    return "ready" if is_wanted else "stale"


def digest_latest(store: Store) -> str:
    """Return a digest that changes with the project's latest model."""
    task = store.latest_task()
    record = store.model(task)
    return digest([task, record and record.weights, record and list(map(str, record.edits))])


def wanted_heads(store: Store) -> dict[Path, int]:
    """Map the files by which `cc serve` answers for each task but the latest to their tasks."""
    folder, share, heads = store.path(Item.EARLIER_HEADS), store.settings.unknown.share, {}
    for task in range(1, store.latest_task()):
        if record := store.model(task):
            version = record.weights if share == DEFAULT_UNKNOWN_SHARE else digest([record.weights, share])
            heads[folder / _HEAD_NAME.format(task=task, digest=version[:_DIGEST_LENGTH])] = task
    return heads


def stored_heads(store: Store) -> set[Path]:
    return set(store.path(Item.EARLIER_HEADS).glob(_HEAD_NAME.format(task="*", digest="[0-9a-f]" * _DIGEST_LENGTH)))
