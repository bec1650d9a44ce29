"""The images and concepts by which a network's units are named."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ccbm.cbm.edits import all_concepts
from ccbm.conceptbank.sources.file import read_concepts_file
from ccbm.conceptbank.sources.vocabulary import general_phrases
from ccbm.controller.dissection import Dissection, check_probe_size, dissect
from ccbm.controller.state import NetworkImages
from ccbm.core.arrays import Floats, Pixels
from ccbm.core.progress import track_progress
from ccbm.data.datasets import (
    inspect_photos,
    is_embedding,
    read_any_images,
    read_order,
    read_verified_bytes,
    still_exists,
)
from ccbm.data.examples import Example, usable
from ccbm.data.images import decode
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.activations import compute_activations
from ccbm.errors import CcbmError, DataGoneError
from ccbm.store.store import Store
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.ownership import edited_ownership
from ccbm.workflow.steps.workspace import Workspace

if TYPE_CHECKING:
    from ccbm.controller.network import Network

log = logging.getLogger(__name__)

_CHUNK = 256


@dataclass(frozen=True)
class Probe:
    """A probe set: the encoder's N x E `embeddings`, and a function from positions to the network's `pixels`."""

    embeddings: Floats
    pixels: Callable[[Sequence[int]], Pixels]

    @classmethod
    def of(cls, parts: Sequence[NetworkImages]) -> "Probe":
        pixels = parts[0].pixels if len(parts) == 1 else np.concatenate([part.pixels for part in parts])
        return cls(np.concatenate([part.embeddings for part in parts]), lambda positions: pixels[list(positions)])


def check_photos(examples: Sequence[Example]) -> None:
    """Raise unless the images themselves are there. A whole network cannot do with the cache."""
    if rows := [example for example in examples if is_embedding(example)]:
        raise CcbmError(f"A whole network needs images, and {rows[0].path} holds only embeddings.")
    if lost := [example for example in examples if not still_exists(example)]:
        raise DataGoneError(f"A whole network needs images, and {len(lost)} are gone, such as {lost[0].location}.")


def load_pixels(examples: Sequence[Example], preprocessing: Preprocessing) -> Pixels:
    pixels = np.empty((len(examples), preprocessing.size, preprocessing.size, 3), np.uint8)
    for index in sorted(range(len(examples)), key=lambda index: read_order(examples[index])):
        pixels[index] = preprocessing.resize(decode(read_verified_bytes(examples[index])))
    return pixels


def blank_image(preprocessing: Preprocessing) -> Pixels:
    return np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)


def read_probe(embedders: Embedders, data: Path, preprocessing: Preprocessing) -> Probe:
    """Make a probe set of any images, labelled or not."""
    return embed_probe(embedders, inspect_photos(read_any_images(data)), preprocessing)


def embed_probe(embedders: Embedders, examples: list[Example], preprocessing: Preprocessing) -> Probe:
    problems = embedders.images.fill(usable(examples)).problems
    for example in examples:
        if problem := example.problem or problems.get(example.key):
            log.warning("Skipped %s: %s.", example.location, problem)
    decodable = sorted((example for example in usable(examples) if example.key not in problems), key=read_order)
    if not decodable:
        raise CcbmError("No probe image can be used.")
    return Probe(
        embedders.images(decodable), lambda positions: load_pixels([decodable[i] for i in positions], preprocessing)
    )


def naming_concepts(store: Store, last: int | None, file: Path | None = None) -> list[str]:
    """List the concepts of `file`, or else of the banks up to task `last` with their edits, or else the vocabulary."""
    if file:
        content = read_concepts_file(file, store.catalogue().spellings())
        return content if isinstance(content, list) else all_concepts(content)
    return all_concepts(edited_ownership(store, last).owned) or list(general_phrases())


def name_units(
    workspace: Workspace, network: "Network", probe: Probe, concepts: list[str], layer: str | None = None
) -> Dissection:
    count, parts = len(probe.embeddings), []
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
