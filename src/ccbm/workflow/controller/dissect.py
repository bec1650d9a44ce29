"""Name a network's units: to look at, to follow from task to task, or for its ONNX file."""

import logging
from pathlib import Path

from ccbm import __version__
from ccbm.controller.dissection import FEWEST_IMAGES, Dissection
from ccbm.controller.evolution import Evolution, track_units
from ccbm.data.datasets import is_embedding, still_exists
from ccbm.data.examples import usable
from ccbm.errors import CcbmError
from ccbm.onnx_io.contract import NETWORK_KIND, ONNX_FORMAT_VERSION
from ccbm.store import Store
from ccbm.store.records import NetworkRecord
from ccbm.workflow.controller.networks import held_out_images, load_network, require_network, start_network
from ccbm.workflow.controller.probe import Probe, blank, concepts_for, name_units, probe_from, probe_of
from ccbm.workflow.steps.embedders import Embedders

log = logging.getLogger(__name__)

_ANY_SIZE = 2**16  # A network that was trained elsewhere sees images at its own size, however small they are.


def _given_or_held_out(store: Store, models: Embedders, data: Path | None, task: int, record: NetworkRecord) -> Probe:
    if data:
        return probe_from(models, data, record.blueprint.preprocessing)
    return Probe.of(held_out_images(store, task, record))


def dissect(
    store: Store,
    models: Embedders,
    page: Path | None,
    task: int | None,
    source: tuple[str | None, Path | None, int | None],
    data: Path | None,
    file: Path | None,
    layer: str | None,
) -> Dissection:
    """The network of `task`, or one that `source` gives by name, file of weights and image size."""
    from ccbm.controller.pages import write_dissection
    from ccbm.plots.pages import check_page_path

    name, weights, size = source
    if page:
        check_page_path(page)
    if (name and task is not None) or (not name and (weights or size is not None)):
        raise CcbmError("Name either a task's network with --task, or another with --network and its own flags.")
    if name:
        settings = store.settings.controller.model_copy(update={"image_size": None})
        settings = settings.override(network=name, image_size=size, pretrained=True)
        network, blueprint = start_network(store, settings, 0, _ANY_SIZE, weights)
        subject = Path(blueprint.name).name
    else:
        task, record = require_network(store, task)
        network, blueprint = load_network(store, task, record)[0], record.blueprint
        subject = f"{Path(blueprint.name).name} after task {task} ({record.strategy})"
    concepts, preprocessing = concepts_for(store, task, file), blueprint.preprocessing
    network.activations(blank(preprocessing), layer)  # A wrong layer should not cost the encoding of a probe.
    if data:
        probe = probe_from(models, data, preprocessing)
    elif task:
        probe = Probe.of(held_out_images(store, task, record))
    else:
        examples = [example for number in store.tasks() for example in usable(store.examples(number).training)]
        if not (photos := [example for example in examples if not is_embedding(example) and still_exists(example)]):
            raise CcbmError("There are no images to probe the network with. Give some with --probe DATA.")
        probe = probe_of(models, photos, preprocessing)
    found = name_units(store, models, network, probe, concepts, layer)
    if page:
        shown = sorted({index for unit in found.units for index in unit.images})
        pixels = {index: probe.pixels([index])[0] for index in shown}
        write_dissection(found, pixels, subject + (f", layer {layer}" if layer else ""), page)
    return found


def evolution(store: Store, models: Embedders, page: Path | None, data: Path | None, file: Path | None) -> Evolution:
    """One probe set and one list for every task's network, so that a name changes only when the unit does."""
    from ccbm.controller.pages import write_evolution
    from ccbm.plots.pages import check_page_path

    if page:
        check_page_path(page)
    last, latest = require_network(store, None)
    records = [require_network(store, task)[1] for task in range(1, last + 1)]
    if any((record.blueprint, record.strategy) != (latest.blueprint, latest.strategy) for record in records):
        raise CcbmError("The tasks' networks are of different runs. Run: cc controller train")
    concepts = concepts_for(store, last, file)
    probe = _given_or_held_out(store, models, data, last, latest)
    networks = (load_network(store, task, record)[0] for task, record in enumerate(records, start=1))
    dissections = [name_units(store, models, network, probe, concepts) for network in networks]
    found = track_units(latest.strategy, dissections, [record.frozen for record in records])
    if page:
        write_evolution(found, page)
    return found


def export(store: Store, models: Embedders, path: Path, task: int | None, data: Path | None) -> Path:
    from ccbm.controller.export import write_network
    from ccbm.onnx_io.verify import check_model_path

    check_model_path(path)
    task, record = require_network(store, task)
    network, preprocessing = load_network(store, task, record)[0].cpu(), record.blueprint.preprocessing
    probe = _given_or_held_out(store, models, data, task, record)
    names: list[str | None] = [None] * network.head["weight"].shape[1]
    if data or len(probe.embeddings) >= FEWEST_IMAGES:
        names = name_units(store, models, network, probe, concepts_for(store, task)).names
    else:
        log.warning("Too few images are held out to name any unit. Give more with --probe DATA.")
    metadata = {
        "format_version": ONNX_FORMAT_VERSION,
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
