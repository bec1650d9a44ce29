"""What the commands on whole networks share: start or load a network, and name its units on a probe set."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np

from ccbm.cbm.edits import all_concepts
from ccbm.conceptbank.sources.file import read_concepts_file
from ccbm.conceptbank.sources.vocabulary import general_phrases
from ccbm.controller.dissection import Dissection, check_probe_size, dissect
from ccbm.controller.state import TORCHVISION, Blueprint, NetworkImages, NetworkState
from ccbm.core.arrays import Floats, Pixels
from ccbm.core.progress import track_progress
from ccbm.data.examples import Example, usable
from ccbm.data.images import decode, open_image
from ccbm.data.originals import image_bytes, inspect_photos, is_embedding, read_order, read_verified_bytes, still_exists
from ccbm.data.preprocessing import Preprocessing
from ccbm.data.reading import read_any_images
from ccbm.embedding.activations import compute_activations
from ccbm.embedding.encoders import Backbone, canonical_name
from ccbm.errors import CcbmError, DataGoneError
from ccbm.history.history import History
from ccbm.history.ownership import edited_ownership
from ccbm.history.task import Task
from ccbm.settings import ControllerSettings
from ccbm.store.store import Store
from ccbm.workflow.embedders import Embedders
from ccbm.workflow.workspace import Workspace

if TYPE_CHECKING:
    from ccbm.controller.network import Network

log = logging.getLogger(__name__)

_CHUNK = 256


def network_name(name: str) -> str:
    """Return a network's name as a project stores it."""
    return name if name.startswith(TORCHVISION) else canonical_name(name, "timm")


def start_network(
    store: Store, settings: ControllerSettings, seed: int, natural_size: int, weights: Path | None = None
) -> tuple["Network", Blueprint]:
    from ccbm.controller.network import new_network
    from ccbm.core.batches import seed_torch
    from ccbm.embedding.encoders.towers import best_device

    name = network_name(settings.network)
    folder = None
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


def load_network(task: Task) -> tuple["Network", NetworkState]:
    from ccbm.controller.network import restore_network
    from ccbm.embedding.encoders.towers import best_device

    record = task.require_network()
    state = task.store.network_state(task.number, record)
    return restore_network(record.blueprint, state).to(best_device()), state


def held_out_pictures(history: History) -> list[NetworkImages]:
    """Load each task's held-out images, for the last task's network."""
    size = history.last.require_network().blueprint.preprocessing.size
    pictures = [history.store.held_out_images(task.number) for task in history]
    if any(part.pixels.shape[1] != size for part in pictures):
        raise CcbmError("Task 1 has since been trained at another image size. Run: cc controller train")
    return pictures


@dataclass(frozen=True)
class ProbeSet:
    """A probe set: the encoder's N x E `embeddings`, and a function from positions to the network's `pixels`."""

    embeddings: Floats
    pixels: Callable[[Sequence[int]], Pixels]

    @classmethod
    def of(cls, parts: Sequence[NetworkImages]) -> "ProbeSet":
        pixels = parts[0].pixels if len(parts) == 1 else np.concatenate([part.pixels for part in parts])
        return cls(np.concatenate([part.embeddings for part in parts]), lambda positions: pixels[list(positions)])


def check_photos(examples: Sequence[Example]) -> None:
    """Raise unless the images themselves are there. A whole network cannot do with the cache."""
    rows = [example for example in examples if is_embedding(example)]
    if rows:
        raise CcbmError(f"A whole network needs images, and {rows[0].path} holds only embeddings.")
    lost = [example for example in examples if not still_exists(example)]
    if lost:
        raise DataGoneError(f"A whole network needs images, and {len(lost)} are gone, such as {lost[0].location}.")


def load_pixels(examples: Sequence[Example], preprocessing: Preprocessing) -> Pixels:
    pixels = np.empty((len(examples), preprocessing.size, preprocessing.size, 3), np.uint8)
    for index in sorted(range(len(examples)), key=lambda index: read_order(examples[index])):
        pixels[index] = preprocessing.resize(decode(read_verified_bytes(examples[index])))
    return pixels


def blank_image(preprocessing: Preprocessing) -> Pixels:
    return np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)


def read_probe(embedders: Embedders, data: Path, preprocessing: Preprocessing) -> ProbeSet:
    """Make a probe set of any images, labelled or not."""
    return embed_probe(embedders, inspect_photos(read_any_images(data)), preprocessing)


def embed_probe(embedders: Embedders, examples: list[Example], preprocessing: Preprocessing) -> ProbeSet:
    problems = embedders.images.fill(usable(examples)).problems
    for example in examples:
        problem = example.problem or problems.get(example.key)
        if problem:
            log.warning("Skipped %s: %s.", example.location, problem)
    decodable = sorted((example for example in usable(examples) if example.key not in problems), key=read_order)
    if not decodable:
        raise CcbmError("No probe image can be used.")
    return ProbeSet(
        embedders.images(decodable), lambda positions: load_pixels([decodable[i] for i in positions], preprocessing)
    )


def naming_concepts(history: History, file: Path | None = None) -> list[str]:
    """List the concepts of `file`, or else of the tasks' banks with their edits, or else the vocabulary."""
    if file:
        content = read_concepts_file(file, history.catalogue.spellings())
        return content if isinstance(content, list) else all_concepts(content)
    return all_concepts(edited_ownership(history)) or list(general_phrases())


def name_units(
    workspace: Workspace, network: "Network", probe: ProbeSet, concepts: list[str], layer: str | None = None
) -> Dissection:
    count = len(probe.embeddings)
    parts = []
    check_probe_size(count, len(concepts))
    starts = range(0, count, _CHUNK)
    with track_progress(
        workspace.on_progress, "Probing the units", len(starts), "batches", network.mean.device.type
    ) as advance:
        for start in starts:
            parts.append(network.activations(probe.pixels(range(count)[start : start + _CHUNK]), layer))
            advance()
    cosines = compute_activations(probe.embeddings, workspace.embedders.texts(concepts))
    return dissect(np.concatenate(parts), cosines, concepts, workspace.store.settings.controller)
