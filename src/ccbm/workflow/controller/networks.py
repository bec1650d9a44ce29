"""A project's whole networks: start one, or load the one that a task left."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

from ccbm.controller.state import TORCHVISION, Blueprint, NetworkImages, NetworkState
from ccbm.data.datasets import image_bytes, read_order
from ccbm.data.examples import Example
from ccbm.data.images import open_image
from ccbm.embedding.encoders import Backbone, canonical_name
from ccbm.errors import CcbmError
from ccbm.settings import ControllerSettings
from ccbm.store.layout import Item
from ccbm.store.records import NetworkRecord
from ccbm.store.store import Store
from ccbm.workflow.steps.status import task_statuses

if TYPE_CHECKING:
    from ccbm.controller.network import Network

log = logging.getLogger(__name__)


def network_name(name: str) -> str:
    """Return a network's name as a project stores it."""
    return name if name.startswith(TORCHVISION) else canonical_name(name, "timm")


def start_network(
    store: Store, settings: ControllerSettings, seed: int, natural_size: int, weights: Path | None = None
) -> tuple["Network", Blueprint]:
    from ccbm.controller.network import new_network
    from ccbm.core.batches import seed_torch
    from ccbm.embedding.encoders.towers import best_device

    name, folder = network_name(settings.network), None
    if Path(name).is_dir():
        folder = Path(name)
    elif settings.pretrained and not weights and not name.startswith(TORCHVISION):
        source = Backbone(name, store.revisions().get(name))
        folder = source.weights.folder(source.revision)
        store.pin(name, source.revision)
    with seed_torch(seed):
        network, blueprint = new_network(name, folder, settings.pretrained, settings.image_size, natural_size, weights)
    return network.to(best_device()), blueprint


def natural_size(examples: Sequence[Example]) -> int:
    """Find the usual longer side of the images, from a sample."""
    sample = sorted(examples[:: max(len(examples) // 25, 1)], key=read_order)
    return median_low(max(open_image(image_bytes(example)).size) for example in sample)


def load_network(store: Store, task: int, record: NetworkRecord) -> tuple["Network", NetworkState]:
    from ccbm.controller.network import restore_network
    from ccbm.embedding.encoders.towers import best_device

    state = store.network_state(task, record)
    return restore_network(record.blueprint, state).to(best_device()), state


def held_out_images(store: Store, last: int, record: NetworkRecord) -> list[NetworkImages]:
    """Load the held-out images of tasks 1 to `last`, for the network of `record`."""
    parts = [store.held_out_images(task) for task in range(1, last + 1)]
    if any(part.pixels.shape[1] != record.blueprint.preprocessing.size for part in parts):
        raise CcbmError("Task 1 has since been trained at another image size. Run: cc controller train")
    return parts


def require_network(store: Store, task: int | None) -> tuple[int, NetworkRecord]:
    """Return a task whose network is trained, by default the latest, with its record."""
    if task is None:
        store.require_tasks()
        task = store.latest_task(Item.NETWORK_RECORD) or 1
    store.task(task)
    record = store.network(task)
    if record is None:
        raise CcbmError(f"Task {task} has no network yet. Run: cc controller train-task {task}")
    if task_statuses(store)[task - 1].network == "stale":
        log.warning("The network of task %d is stale. To renew it, run: cc controller train", task)
    return task, record
