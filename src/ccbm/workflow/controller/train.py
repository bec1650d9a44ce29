"""Train a whole network task by task, and measure it on everything held out so far."""

import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ccbm.cbm.evaluation.metrics import percent
from ccbm.controller.dissection import Frozen, check_probe_size
from ccbm.controller.state import NetworkImages, NetworkState, union
from ccbm.controller.strategies import NetworkStrategy, network_strategy
from ccbm.data.datasets import still_exists
from ccbm.data.examples import Example, usable
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError, DataGoneError
from ccbm.settings import ControllerSettings, task_seed
from ccbm.store.records import AccuracyRow, NetworkRecord, append_accuracy
from ccbm.store.store import Store
from ccbm.workflow.controller.networks import (
    held_out_images,
    load_network,
    natural_size,
    network_name,
    require_network,
    start_network,
)
from ccbm.workflow.controller.probe import Probe, check_photos, load_pixels, name_units, naming_concepts, read_probe
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.spans import join_splits, task_span
from ccbm.workflow.steps.status import network_lineage, pending_tasks, task_statuses
from ccbm.workflow.steps.workspace import Workspace

if TYPE_CHECKING:
    from ccbm.controller.network import Network
    from ccbm.controller.subnetworks import ChannelGraph

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NetworkSummary:
    """The result of training a network on one task.

    `accuracy` is over the held-out images of all tasks so far. `seconds` covers training, naming and the search.
    """

    task: int
    strategy: str
    classes: int
    accuracy: float | None
    concept_units: int | None
    frozen_share: float | None
    seconds: float


def _fixed_settings(record: NetworkRecord) -> dict[str, Any]:
    """Return the settings that the first task fixes for all."""
    blueprint = record.blueprint
    size = blueprint.preprocessing.size
    return {
        "strategy": record.strategy,
        "network": blueprint.name,
        "pretrained": blueprint.pretrained,
        "image_size": size,
    }


def _find_conflicts(record: NetworkRecord, overrides: dict[str, Any]) -> list[str]:
    requested = overrides | ({"network": network_name(overrides["network"])} if overrides.get("network") else {})
    return [
        f"{name} {value}" for name, value in _fixed_settings(record).items() if requested.get(name) not in (None, value)
    ]


def _settings_after(store: Store, record: NetworkRecord | None, overrides: dict[str, Any]) -> ControllerSettings:
    inherited = _fixed_settings(record) | {"epochs": record.epochs} if record else {}
    return store.settings.controller.override(**inherited).override(**overrides)


def _require_photos(store: Store, task: int) -> list[Example]:
    """Return a task's usable examples, or raise unless their images are all there."""
    if store.task(task).lost_images:
        raise DataGoneError(f"A whole network needs images, and those of task {task} are purged.")
    examples = usable(store.examples(task).all)
    check_photos(examples)
    return examples


def _has_photos(store: Store, task: int) -> bool:
    return not store.task(task).lost_images and all(map(still_exists, usable(store.examples(task).all)))


def train(workspace: Workspace, overrides: dict[str, Any], probe: Path | None) -> list[NetworkSummary]:
    """Train every task that is new or stale, or all of them if `overrides` change what the first task fixed."""
    store = workspace.store
    tasks, first = store.require_tasks(), store.network(1)
    settings = _settings_after(store, first, overrides)
    network_strategy(settings.strategy)
    if conflicts := _find_conflicts(first, overrides) if first else []:
        for task in tasks:
            if store.network(task) or store.task(task).purged:
                _require_photos(store, task)
        log.warning("This project's networks have %s. Every task is trained again.", " and ".join(conflicts))
    else:
        states = [status.network for status in task_statuses(store)]
        tasks = pending_tasks(states, partial(_has_photos, store), "network")
    renewed = settings.model_dump()
    if conflicts and overrides.get("network"):  # How the last network started, and its size, need not suit this one.
        renewed |= {name: overrides.get(name) for name in ("pretrained", "image_size")}
    return [train_task(workspace, task, renewed if task == 1 else overrides, probe) for task in tasks]


def train_task(workspace: Workspace, task: int, overrides: dict[str, Any], probe: Path | None) -> NetworkSummary:
    """Train the last task's network on this one. Its units are named on `probe`, or on the task's images.

    `overrides` has `ControllerSettings` by name, where None changes nothing.
    """
    from ccbm.controller.subnetworks import ChannelGraph
    from ccbm.controller.training import train_network

    store, embedders = workspace.store, workspace.embedders
    if not store.task(task).has_images:
        raise CcbmError(f"Task {task} changes known classes, which a whole network cannot do.")
    previous = require_network(store, task - 1)[1] if task > 1 else None
    settings = _settings_after(store, previous, overrides)
    strategy, seed = network_strategy(settings.strategy), task_seed(store.settings.learning.seed, task)
    if previous and (conflicts := _find_conflicts(previous, overrides)):
        raise CcbmError(
            f"The earlier tasks' networks have {' and '.join(conflicts)}, and task {task} must go on with that. "
            "To train them all again, give the same flags to: cc controller train"
        )
    if strategy.freeze:
        require_bank(store, task)
    span = task_span(store, task)
    recorded = [example for number in span for example in _require_photos(store, number)]
    if base := store.network(span.start - 1):
        (network, earlier), blueprint = load_network(store, span.start - 1, base), base.blueprint
    else:
        (network, blueprint), earlier = start_network(store, settings, seed, natural_size(recorded)), None
    preprocessing = blueprint.preprocessing
    channel_graph = ChannelGraph(network.body, preprocessing.size) if strategy.freeze else None
    held_out = held_out_images(store, task - 1, previous) if previous else []
    split, joined = workspace.split(task), join_splits(workspace, span)
    images, new_held_out = (_load_images(workspace, part, preprocessing) for part in (joined.final, split.held_out))
    if channel_graph:
        probe_set = read_probe(embedders, probe, preprocessing) if probe else Probe.of([images])
        concepts = naming_concepts(store, task)
        check_probe_size(len(probe_set.embeddings), len(concepts))
        embedders.texts(concepts)  # Before the clock starts.

    start, frozen = time.perf_counter(), None
    network.add_classes(len(joined.classes))
    state = train_network(
        network,
        earlier,
        images,
        strategy,
        store.settings.model_copy(update={"controller": settings}),
        seed,
        workspace.on_progress,
    )
    if channel_graph:
        names = name_units(workspace, network, probe_set, concepts).names
        state, frozen = _freeze_named_units(network, state, channel_graph, names, strategy, settings.tau)
    seconds = time.perf_counter() - start

    held_out.append(new_held_out)
    correct = [int((network.logits(part.pixels).argmax(axis=1) == part.labels).sum()) for part in held_out]
    record = NetworkRecord(
        strategy=settings.strategy,
        seed=store.settings.learning.seed,
        encoder=embedders.encoder.name,
        backbone=store.settings.backbone,
        lineage=network_lineage(store, task, settings.strategy),
        **append_accuracy(previous, AccuracyRow(correct, [len(part.labels) for part in held_out], [])),
        measured_on=[*(previous.measured_on if previous else []), split.measured_on],
        blueprint=blueprint,
        epochs=settings.epochs,
        frozen=frozen,
    )
    store.save_network(task, record, state, new_held_out)
    return NetworkSummary(
        task=task,
        strategy=settings.strategy,
        classes=len(network.head["bias"]),
        accuracy=percent(sum(correct), sum(record.images)),
        concept_units=len(frozen.units) if frozen else None,
        frozen_share=frozen.share if frozen else None,
        seconds=seconds,
    )


def _load_images(workspace: Workspace, examples: list[Example], preprocessing: Preprocessing) -> NetworkImages:
    ids = {name: class_id for class_id, name in enumerate(workspace.store.catalogue().first_names)}
    labels = np.array([ids[example.label] for example in examples], np.int64)
    return NetworkImages(load_pixels(examples, preprocessing), labels, workspace.embedders.images(examples))


def _freeze_named_units(
    network: "Network",
    state: NetworkState,
    channel_graph: "ChannelGraph",
    names: list[str | None],
    strategy: NetworkStrategy,
    tau: float,
) -> tuple[NetworkState, Frozen]:
    """Add the subnetwork of the named units to what the state has frozen."""
    from ccbm.controller.subnetworks import frozen_masks, frozen_share

    assert strategy.freeze is not None
    units = np.array([name is not None for name in names])
    if not units.any():
        log.warning("No unit scores high enough to have a concept, so this task freezes nothing.")
    subnetwork = union(state.frozen, channel_graph.subnetwork(units, tau))
    convolutions = [name.removesuffix(".in") for name in subnetwork if name.endswith(".in")]
    frozen_units = {name.removeprefix("model."): subnetwork[f"{name}.out"] for name in convolutions}
    layers = {name: (int(marked.sum()), len(marked)) for name, marked in frozen_units.items()}
    share = frozen_share(network.body, frozen_masks(network.body, subnetwork, strategy.freeze))
    return replace(state, frozen=subnetwork), Frozen(np.flatnonzero(units).tolist(), layers, share)
