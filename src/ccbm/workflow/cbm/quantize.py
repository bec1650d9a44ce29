"""Quantize a graph, and check how far it agrees with the exact one."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ccbm.cbm.export.graph import ROWS, WHITENING
from ccbm.cbm.export.verify import COMPARED_REASONS, measure_agreement
from ccbm.core.arrays import Pixels
from ccbm.core.progress import OnProgress, track_progress
from ccbm.data.datasets import find_photo, read_any_images
from ccbm.data.examples import Example, usable
from ccbm.data.images import pixels_or_problem
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError
from ccbm.onnx_io.contract import Agreement, Precision
from ccbm.onnx_io.quantize import quantize_weights
from ccbm.onnx_io.verify import open_graph
from ccbm.store.store import Store

log = logging.getLogger(__name__)

MIN_AGREEMENT = Agreement(images=10, labels=98, top_concepts=95)
_MAX_PHOTOS, _MAX_EMBEDDINGS = 200, 5000
# From the number of top concepts, and whether the tower multiplies integers, to a graph.
BuildGraph = Callable[[int, bool], onnx.ModelProto]


def sample_batches(
    store: Store, task: int, preprocessing: Preprocessing | None, probe: Path | None
) -> list[NDArray[Any]]:
    """Batch the project's photos or `probe`'s, or for a head-only file the held-out embeddings."""
    tasks = range(1, task + 1)
    if preprocessing is None:
        rows = [row for number in tasks for row in store.held_out(number)[0].features]
        inputs: list[NDArray[Any]] = rows[:: len(rows) // _MAX_EMBEDDINGS + 1]
    else:
        examples = read_any_images(probe) if probe else [e for number in tasks for e in store.examples(number).all]
        inputs = list(islice(_decode_photos(usable(examples), preprocessing), _MAX_PHOTOS))
    if len(inputs) < MIN_AGREEMENT.images:
        advice = "Give some with --probe DATA." if preprocessing else "Export in fp32."
        raise CcbmError(
            f"A lower precision is checked on {MIN_AGREEMENT.images} images or more, not {len(inputs)}. {advice}"
        )
    return [np.stack(inputs[start : start + 8]) for start in range(0, len(inputs), 8)]


def _decode_photos(examples: list[Example], preprocessing: Preprocessing) -> Iterator[Pixels]:
    """Decode photos in the order of their digests, which is a fair draw from all classes."""
    for example in sorted(examples, key=lambda example: example.key):
        if (photo := find_photo(example)) and not isinstance(pixels := pixels_or_problem(photo, preprocessing), str):
            yield pixels


def quantized_graph(
    build: BuildGraph, top: int, precision: Precision, batches: list[NDArray[Any]], on_progress: OnProgress
) -> tuple[onnx.ModelProto, Agreement]:
    """Return the fastest graph of this precision that agrees with the exact one on the `batches`, or raise."""

    def quantize(top: int, integer_products: bool) -> onnx.ModelProto:
        graph = build(top, integer_products)
        quantize_weights(graph, precision, lambda name: name.startswith("tower/") or name in (ROWS, WHITENING))
        return graph

    exact = _run_batches(build(COMPARED_REASONS, False), batches, "fp32", on_progress)
    has_tower = batches[0].dtype == np.uint8
    for integer_products in (True, False) if precision == "int8" and has_tower else (False,):
        outputs = _run_batches(quantize(COMPARED_REASONS, integer_products), batches, precision, on_progress)
        agreement = measure_agreement(exact, outputs)
        if _is_enough(agreement) and all(np.isfinite(batch["logits"]).all() for batch in outputs):
            return quantize(top, integer_products), agreement
        if integer_products:
            log.warning(
                "With int8 arithmetic the model only %s. Trying a file that is smaller but no faster.", agreement
            )
    raise CcbmError(
        f"In {precision} the model {agreement}. It must reach {MIN_AGREEMENT.labels:g}% and "
        f"{MIN_AGREEMENT.top_concepts:g}%, so no file was written. Use a higher precision."
    )


def _run_batches(
    graph: onnx.ModelProto, batches: list[NDArray[Any]], precision: Precision, on_progress: OnProgress
) -> list[dict[str, Any]]:
    run, outputs = open_graph(graph, gpu=True), []
    with track_progress(on_progress, f"Checking the answers in {precision}", len(batches), "batches", "") as advance:
        for batch in batches:
            outputs.append(run(batch))
            advance()
    return outputs


def _is_enough(agreement: Agreement) -> bool:
    return agreement.labels >= MIN_AGREEMENT.labels and agreement.top_concepts >= MIN_AGREEMENT.top_concepts
