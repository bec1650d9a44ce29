"""Export a task's whole network, with its units' names."""

import logging
from pathlib import Path

from ccbm import __version__
from ccbm.controller.dissection import FEWEST_IMAGES
from ccbm.onnx_io.contract import FIRST_FORMAT, NETWORK_KIND
from ccbm.workflow.controller.dissect import probe_for_task
from ccbm.workflow.controller.networks import load_network, require_network
from ccbm.workflow.controller.probe import name_units, naming_concepts
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


def export_network(workspace: Workspace, path: Path, task: int | None, probe_data: Path | None) -> Path:
    from ccbm.controller.export import write_network
    from ccbm.onnx_io.verify import check_model_path

    check_model_path(path)
    store = workspace.store
    task, record = require_network(store, task)
    network, preprocessing = load_network(store, task, record)[0].cpu(), record.blueprint.preprocessing
    probe = probe_for_task(workspace, probe_data, task, record)
    names: list[str | None] = [None] * network.head["weight"].shape[1]
    if probe_data or len(probe.embeddings) >= FEWEST_IMAGES:
        names = name_units(workspace, network, probe, naming_concepts(store, task)).names
    else:
        log.warning("Too few images are held out to name any unit. Give more with --probe DATA.")
    metadata = {
        "format_version": FIRST_FORMAT,
        "kind": NETWORK_KIND,
        "classes": [name for number in range(1, task + 1) for name in store.task(number).classes],
        "units": names,
        "preprocessing": preprocessing.model_dump(),
        "provenance": {
            "ccbm_version": __version__,
            "task": task,
            "strategy": record.strategy,
            "network": record.blueprint.name,
            "pretrained": record.blueprint.pretrained,
            "encoder": record.encoder,
            "model_digest": record.weights,
        },
    }
    write_network(network, preprocessing, metadata, path)
    return path
