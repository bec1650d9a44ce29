"""Name a network's units, to look at or to follow from task to task."""

from dataclasses import dataclass
from pathlib import Path

from ccbm.controller.dissection import Dissection, Evolution, track_units
from ccbm.data.datasets import is_embedding, still_exists
from ccbm.data.examples import usable
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError
from ccbm.store.records import NetworkRecord
from ccbm.workflow.controller.networks import held_out_images, load_network, require_network, start_network
from ccbm.workflow.controller.probe import Probe, blank_image, embed_probe, name_units, naming_concepts, read_probe
from ccbm.workflow.steps.workspace import Workspace

_ANY_SIZE = 2**16  # A network that was trained elsewhere sees images at its own size, however small they are.


@dataclass(frozen=True)
class NetworkChoice:
    """The network of a `task`, or else any `network` by name, with its file of `weights` and its `image_size`."""

    task: int | None
    network: str | None
    weights: Path | None
    image_size: int | None

    def __post_init__(self) -> None:
        describes_other = self.weights or self.image_size is not None
        if (self.network and self.task is not None) or (describes_other and not self.network):
            raise CcbmError("Name either a task's network with --task, or another with --network and its own flags.")


@dataclass(frozen=True)
class NamingData:
    """The `probe` images and the `file` of concepts to name units by. Without them, the project's own serve."""

    probe: Path | None
    file: Path | None


def probe_for_task(workspace: Workspace, data: Path | None, task: int, record: NetworkRecord) -> Probe:
    """Make a probe set of `data`, or else of the images held out up to `task`."""
    if data:
        return read_probe(workspace.embedders, data, record.blueprint.preprocessing)
    return Probe.of(held_out_images(workspace.store, task, record))


def _probe_for_other_network(workspace: Workspace, data: Path | None, preprocessing: Preprocessing) -> Probe:
    """Make a probe set of `data`, or else of the project's training photos."""
    if data:
        return read_probe(workspace.embedders, data, preprocessing)
    store = workspace.store
    examples = [example for task in store.tasks() for example in usable(store.examples(task).training)]
    if not (photos := [example for example in examples if not is_embedding(example) and still_exists(example)]):
        raise CcbmError("There are no images to probe the network with. Give some with --probe DATA.")
    return embed_probe(workspace.embedders, photos, preprocessing)


def dissect(
    workspace: Workspace, choice: NetworkChoice, data: NamingData, layer: str | None, page: Path | None
) -> Dissection:
    """Name the units of a network's `layer`, by default its last feature map, and show them in `page`."""
    from ccbm.controller.pages import write_dissection
    from ccbm.plots.pages import check_page_path

    store, task, record = workspace.store, None, None
    if page:
        check_page_path(page)
    if choice.network:
        settings = store.settings.controller.model_copy(update={"image_size": None})
        settings = settings.override(network=choice.network, image_size=choice.image_size, pretrained=True)
        network, blueprint = start_network(store, settings, 0, _ANY_SIZE, choice.weights)
        subject = Path(blueprint.name).name
    else:
        task, record = require_network(store, choice.task)
        network, blueprint = load_network(store, task, record)[0], record.blueprint
        subject = f"{Path(blueprint.name).name} after task {task} ({record.strategy})"
    concepts = naming_concepts(store, task, data.file)
    # A wrong layer should not cost the encoding of a probe set.
    network.activations(blank_image(blueprint.preprocessing), layer)
    if task and record:
        probe = probe_for_task(workspace, data.probe, task, record)
    else:
        probe = _probe_for_other_network(workspace, data.probe, blueprint.preprocessing)
    dissection = name_units(workspace, network, probe, concepts, layer)
    if page:
        positions = sorted({index for unit in dissection.units for index in unit.images})
        pixels = {index: probe.pixels([index])[0] for index in positions}
        write_dissection(dissection, pixels, subject + (f", layer {layer}" if layer else ""), page)
    return dissection


def report_evolution(workspace: Workspace, data: NamingData, page: Path | None) -> Evolution:
    """Dissect every task's network with one probe set and one list, so that a name changes only when the unit does."""
    from ccbm.controller.pages import write_evolution
    from ccbm.plots.pages import check_page_path

    store = workspace.store
    if page:
        check_page_path(page)
    last, latest = require_network(store, None)
    records = [require_network(store, task)[1] for task in range(1, last + 1)]
    if any((record.blueprint, record.strategy) != (latest.blueprint, latest.strategy) for record in records):
        raise CcbmError("The tasks' networks are of different runs. Run: cc controller train")
    concepts = naming_concepts(store, last, data.file)
    probe = probe_for_task(workspace, data.probe, last, latest)
    networks = (load_network(store, task, record)[0] for task, record in enumerate(records, start=1))
    dissections = [name_units(workspace, network, probe, concepts) for network in networks]
    evolution = track_units(latest.strategy, dissections, [record.frozen for record in records])
    if page:
        write_evolution(evolution, page)
    return evolution
