"""Train a whole network task by task, and measure it on everything held out so far."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ccbm.cbm.evaluation.metrics import percent
from ccbm.controller.dissection import check_probe_size
from ccbm.controller.evolution import Frozen
from ccbm.controller.state import NetworkImages, NetworkState, union
from ccbm.controller.strategies import NetworkStrategy, network_strategy
from ccbm.data.datasets import still_exists
from ccbm.data.examples import Example, usable
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError, DataGoneError
from ccbm.settings import ControllerSettings
from ccbm.store import Store
from ccbm.store.records import NetworkRecord, with_row
from ccbm.workflow.controller.networks import (
    held_out_images,
    load_network,
    natural_size,
    network_name,
    require_network,
    start_network,
)
from ccbm.workflow.controller.probe import Probe, check_photos, concepts_for, name_units, pixels_of, probe_from
from ccbm.workflow.steps.cache import prepare
from ccbm.workflow.steps.concepts import require_bank
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.status import network_lineage, task_statuses

if TYPE_CHECKING:
    from ccbm.controller.network import Network
    from ccbm.controller.subnetworks import ChannelGraph

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NetworkSummary:
    """`accuracy` is over the held-out images of all tasks so far. `seconds` covers training, naming and the search."""

    task: int
    strategy: str
    classes: int
    accuracy: float | None
    concept_units: int | None
    frozen_share: float | None
    seconds: float


def _lasting(record: NetworkRecord) -> dict[str, Any]:
    """The settings that the first task fixes for all."""
    blueprint = record.blueprint
    size = blueprint.preprocessing.size
    return {
        "strategy": record.strategy,
        "network": blueprint.name,
        "pretrained": blueprint.pretrained,
        "image_size": size,
    }


def _conflicts(record: NetworkRecord, given: dict[str, Any]) -> list[str]:
    wanted = given | ({"network": network_name(given["network"])} if given.get("network") else {})
    return [f"{name} {own}" for name, own in _lasting(record).items() if wanted.get(name) not in (None, own)]


def _settings_after(store: Store, record: NetworkRecord | None, given: dict[str, Any]) -> ControllerSettings:
    kept = _lasting(record) | {"epochs": record.epochs} if record else {}
    return store.settings.controller.override(**kept).override(**given)


def _check_not_purged(store: Store, tasks: list[int]) -> None:
    if purged := [task for task in tasks if store.task(task).purged]:
        raise DataGoneError(f"A whole network needs images, and task {purged[0]} is purged.")


def train(store: Store, models: Embedders, given: dict[str, Any], probe: Path | None) -> list[NetworkSummary]:
    """Every task that is new or stale, or all of them if `given` changes what the first task fixed."""
    tasks, first = store.some_tasks(), store.network(1)
    settings = _settings_after(store, first, given)
    network_strategy(settings.strategy)
    ready = [status.task for status in task_statuses(store) if status.network == "ready"]
    conflicts = _conflicts(first, given) if first else []
    chosen = tasks if conflicts else tasks[len(ready) :]
    again = [example for task in chosen if store.network(task) for example in usable(store.examples(task).all)]
    if conflicts:
        _check_not_purged(store, chosen)
        check_photos(again)
        log.warning("This project's networks have %s. Every task is trained again.", " and ".join(conflicts))
    elif not all(map(still_exists, again)) or any(store.task(task).purged for task in chosen if store.network(task)):
        log.warning("Task %d is stale, but images that would renew it are gone. Its network stays.", chosen[0])
        chosen = [task for task in chosen if not store.network(task)]
    renewed = settings.model_dump()
    if conflicts and given.get("network"):  # How the last network started, and its size, need not suit this one.
        renewed |= {name: given.get(name) for name in ("pretrained", "image_size")}
    return [train_task(store, models, task, renewed if task == 1 else given, probe) for task in chosen]


def train_task(store: Store, models: Embedders, task: int, given: dict[str, Any], probe: Path | None) -> NetworkSummary:
    """`given` has `ControllerSettings` by name, or None. Units are named on `probe`, or the task's images."""
    from ccbm.controller.subnetworks import ChannelGraph
    from ccbm.controller.training import train_network

    if not store.task(task).only_adds:
        raise CcbmError(f"Task {task} changes known classes, which a whole network cannot do.")
    previous = require_network(store, task - 1)[1] if task > 1 else None
    settings = _settings_after(store, previous, given)
    strategy, seed = network_strategy(settings.strategy), store.settings.learning.seed + task
    if previous and (conflicts := _conflicts(previous, given)):
        raise CcbmError(
            f"The earlier tasks' networks have {' and '.join(conflicts)}, and task {task} must go on with that. "
            "To train them all again, give the same flags to: cc controller train"
        )
    if strategy.freeze:
        require_bank(store, task)
    _check_not_purged(store, [task])
    recorded = usable(store.examples(task).all)
    check_photos(recorded)
    if previous:
        (network, earlier), blueprint = load_network(store, task - 1, previous), previous.blueprint
    else:
        (network, blueprint), earlier = start_network(store, settings, seed, natural_size(recorded)), None
    preprocessing = blueprint.preprocessing
    wiring = ChannelGraph(network.body, preprocessing.size) if strategy.freeze else None
    held_out = held_out_images(store, task - 1, previous) if previous else []
    prepared = prepare(store, models, task)
    parts = (prepared.training, prepared.test) if prepared.test else (prepared.fitting, prepared.validation)
    images, own_held_out = (_images(store, models, task, part, preprocessing) for part in parts)
    if wiring:
        shown = probe_from(models, probe, preprocessing) if probe else Probe.of([images])
        concepts = concepts_for(store, task)
        check_probe_size(len(shown.embeddings), len(concepts))
        models.texts(concepts)  # Before the clock starts.

    start, frozen = time.perf_counter(), None
    network.add_classes(len(prepared.classes))
    state = train_network(
        network,
        earlier,
        images,
        strategy,
        store.settings.model_copy(update={"controller": settings}),
        seed,
        models.on_progress,
    )
    if wiring:
        names = name_units(store, models, network, shown, concepts).names
        state, frozen = _frozen(network, state, wiring, names, strategy, settings.tau)
    seconds = time.perf_counter() - start

    held_out.append(own_held_out)
    correct = [int((network.logits(part.pixels).argmax(axis=1) == part.labels).sum()) for part in held_out]
    record = NetworkRecord(
        strategy=settings.strategy,
        seed=store.settings.learning.seed,
        encoder=models.encoder.name,
        backbone=store.settings.backbone,
        lineage=network_lineage(store, task, settings.strategy),
        **with_row(previous, correct, [len(part.labels) for part in held_out], []),
        measured_on=[*(previous.measured_on if previous else []), "test" if prepared.test else "validation"],
        blueprint=blueprint,
        epochs=settings.epochs,
        frozen=frozen,
    )
    store.save_network(task, record, state, own_held_out)
    return NetworkSummary(
        task=task,
        strategy=settings.strategy,
        classes=len(network.head["bias"]),
        accuracy=percent(sum(correct), sum(record.images)),
        concept_units=len(frozen.units) if frozen else None,
        frozen_share=frozen.share if frozen else None,
        seconds=seconds,
    )


def _images(
    store: Store, models: Embedders, task: int, examples: list[Example], preprocessing: Preprocessing
) -> NetworkImages:
    ids = {name: label for label, name in enumerate(store.task(task).classes, start=store.first_labels()[task - 1])}
    labels = np.array([ids[example.label] for example in examples], np.int64)
    # With no example, the cache cannot tell the embeddings' width.
    embeddings = models.images[0](examples or usable(store.examples(task).training)[:1])[: len(examples)]
    return NetworkImages(pixels_of(examples, preprocessing), labels, embeddings)


def _frozen(
    network: "Network",
    state: NetworkState,
    wiring: "ChannelGraph",
    names: list[str | None],
    strategy: NetworkStrategy,
    tau: float,
) -> tuple[NetworkState, Frozen]:
    """The state with the subnetwork of the named units frozen too."""
    from ccbm.controller.freezing import frozen_masks, frozen_share

    assert strategy.freeze is not None
    units = np.array([name is not None for name in names])
    if not units.any():
        log.warning("No unit scores high enough to have a concept, so this task freezes nothing.")
    subnetwork = union(state.frozen, wiring.subnetwork(units, tau))
    convolutions = [name.removesuffix(".in") for name in subnetwork if name.endswith(".in")]
    own = {name.removeprefix("model."): subnetwork[f"{name}.out"] for name in convolutions}
    layers = {name: (int(marked.sum()), len(marked)) for name, marked in own.items()}
    share = frozen_share(network.body, frozen_masks(network.body, subnetwork, strategy.freeze))
    return replace(state, frozen=subnetwork), Frozen(np.flatnonzero(units).tolist(), layers, share)
