"""Measure how often an exported file answers otherwise than the 8-bit cache, on which the project's figures rest."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import onnx

from ccbm.cbm.export import measure_agreement
from ccbm.core.arrays import Floats
from ccbm.data.examples import Example, usable
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.images import ImageEmbedder
from ccbm.embedding.runners.int8_tower import int8_key
from ccbm.errors import listing
from ccbm.onnx_io.contract import Agreement
from ccbm.store.layout import Item
from ccbm.workflow.cbm.quantize import MAX_PHOTOS, decode_photo, in_batches, run_batches
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)


def has_int8_cache(workspace: Workspace) -> bool:
    """Say whether any of the project's embeddings may be the 8-bit tower's. The setting may have changed since."""
    store = workspace.store
    folder = store.path(Item.IMAGE_CACHE) / int8_key(workspace.embedders.backbone)
    return store.settings.cache.precision == "int8" or folder.is_dir()


def compare_with_cache(
    workspace: Workspace, task: int, graph: onnx.ModelProto, head: onnx.ModelProto, preprocessing: Preprocessing
) -> Agreement | None:
    """Run a file's `graph` on photos and its `head` on their cached embeddings, and say how often they differ.

    These are the held-out photos, or without any the training photos. The result is None if none is left.
    """
    for kind, embeddings in (("held-out", _held_out_embeddings), ("training", _training_embeddings)):
        stored = dict(embeddings(workspace, task))
        decoded = (
            (e, pixels) for e in _by_turns(list(stored)) if (pixels := decode_photo(e, preprocessing)) is not None
        )
        if photos := dict(islice(decoded, MAX_PHOTOS)):
            cached = run_batches(head, in_batches([stored[e] for e in photos]), "the cache", workspace.on_progress)
            exported = run_batches(graph, in_batches(list(photos.values())), "the file", workspace.on_progress)
            labels = [np.concatenate([batch["label"] for batch in outputs]) for outputs in (cached, exported)]
            _report([example.label for example in photos], (labels[0] != labels[1]).tolist(), kind)
            return measure_agreement(cached, exported)
    log.warning("The cache is in int8, and no photo is left on which to compare the exported file with it.")
    return None


def _held_out_embeddings(workspace: Workspace, task: int) -> Iterator[tuple[Example, Floats]]:
    store, standing = workspace.store, StandingExamples(workspace.store, task)
    for number in range(1, task + 1):
        images, keys = standing.held_out(number)
        examples = {example.key: example for example in store.examples(number).all}
        yield from ((examples[key], row) for key, row in zip(keys, images.features, strict=True) if key in examples)


def _training_embeddings(workspace: Workspace, task: int) -> Iterator[tuple[Example, Floats]]:
    embedder = ImageEmbedder(workspace.embedders.backbone, workspace.store.path(Item.IMAGE_CACHE), int8=True)
    examples = [e for number in range(1, task + 1) for e in usable(workspace.store.examples(number).training)]
    uncached = set(embedder.missing(examples))
    cached = _by_turns([e for e in examples if e not in uncached and e.path.exists()])[:MAX_PHOTOS]
    yield from zip(cached, embedder(cached), strict=True)


def _by_turns(examples: list[Example]) -> list[Example]:
    """Order examples so that the classes take turns. A rare class is where rounding matters most."""
    counts: Counter[str] = Counter()
    turns = {}
    for example in sorted(examples, key=lambda example: example.key):
        turns[example] = counts[example.label]
        counts[example.label] += 1
    return sorted(turns, key=turns.__getitem__)


def _report(classes: list[str], differs: list[bool], kind: str) -> None:
    totals, changed = Counter(classes), Counter(name for name, flag in zip(classes, differs, strict=True) if flag)
    by_class = listing(f"{count} of {totals[name]} of {name}" for name, count in changed.most_common())
    advice = f': {by_class}. For figures that are the file\'s, learn with precision = "fp32" under [cache]'
    log.warning(
        "The exported file disagrees with the int8 cache, on which cc cbm eval measures, on the label of %d of %d %s "
        "photos%s.",
        *(changed.total(), len(classes), kind, advice if changed else ""),
    )
