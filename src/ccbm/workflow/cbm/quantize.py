"""Quantize a graph, and check how far it agrees with the exact one."""

import logging
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ccbm.cbm.export import COMPARED_REASONS, ROWS, WHITENING, measure_agreement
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
MAX_PHOTOS, _MAX_EMBEDDINGS = 200, 5000
Inputs = list[NDArray[Any]]
# From the number of top concepts, and whether the tower multiplies integers, to a graph.
BuildGraph = Callable[[int, bool], onnx.ModelProto]


def sample_inputs(store: Store, task: int, preprocessing: Preprocessing | None, probe: Path | None) -> Inputs:
    """Draw from the project's photos or `probe`'s, or for a head-only file from the held-out embeddings."""
    tasks = range(1, task + 1)
    if preprocessing is None:
        rows = [row for number in tasks for row in store.held_out(number)[0].features]
        return rows[:: len(rows) // _MAX_EMBEDDINGS + 1]
    examples = read_any_images(probe) if probe else [e for number in tasks for e in store.examples(number).all]
    # The order of their digests is a fair draw from all classes.
    decoded = (decode_photo(e, preprocessing) for e in sorted(usable(examples), key=lambda example: example.key))
    return list(islice((pixels for pixels in decoded if pixels is not None), MAX_PHOTOS))


def decode_photo(example: Example, preprocessing: Preprocessing) -> Pixels | None:
    photo = find_photo(example)
    pixels = pixels_or_problem(photo, preprocessing) if photo else None
    return None if isinstance(pixels, str) else pixels


def in_batches(inputs: Inputs) -> Inputs:
    return [np.stack(inputs[start : start + 8]) for start in range(0, len(inputs), 8)]


def can_check(inputs: Inputs) -> bool:
    return len(inputs) >= MIN_AGREEMENT.images


def require_enough_inputs(inputs: Inputs, takes_images: bool) -> None:
    if not can_check(inputs):
        advice = "Give some with --probe DATA." if takes_images else "Export in fp32."
        raise CcbmError(
            f"A lower precision is checked on {MIN_AGREEMENT.images} images or more, not {len(inputs)}. {advice}"
        )


def quantized_graph(
    build: BuildGraph, top: int, precision: Precision, integer_products: bool, inputs: Inputs, on_progress: OnProgress
) -> tuple[onnx.ModelProto, Agreement | None]:
    """Return a graph of this precision, and its agreement with the exact one if there are enough `inputs`.

    It goes without `integer_products` if those keep it from agreeing.
    """

    def quantize(top: int, integer_products: bool) -> onnx.ModelProto:
        graph = build(top, integer_products)
        quantize_weights(graph, precision, lambda name: name.startswith("tower/") or name in (ROWS, WHITENING))
        return graph

    if not can_check(inputs):
        return quantize(top, integer_products), None
    batches = in_batches(inputs)
    exact = run_batches(build(COMPARED_REASONS, False), batches, "fp32", on_progress)

    def measure(integer_products: bool) -> tuple[Agreement, bool]:
        outputs = run_batches(quantize(COMPARED_REASONS, integer_products), batches, precision, on_progress)
        return measure_agreement(exact, outputs), all(np.isfinite(batch["logits"]).all() for batch in outputs)

    if integer_products:
        agreement, is_finite = measure(True)
        if is_finite and _is_enough(agreement):
            return quantize(top, True), agreement
        log.warning("With int8 arithmetic the model only %s. Trying a file that is smaller but no faster.", agreement)
    agreement, is_finite = measure(False)
    if not is_finite:
        raise CcbmError(f"In {precision} the model overflows, so no file was written. Use a higher precision.")
    return quantize(top, False), agreement


def require_agreement(agreement: Agreement | None, precision: Precision) -> None:
    if agreement is None or not _is_enough(agreement):
        raise CcbmError(
            f"In {precision} the model {agreement}. It must reach {MIN_AGREEMENT.labels:g}% and "
            f"{MIN_AGREEMENT.top_concepts:g}%, so no file was written. Use a higher precision."
        )


def note_agreement(agreement: Agreement | None, precision: Precision) -> None:
    """Say how a file agrees that has to keep its precision."""
    if agreement is None:
        log.warning("The export stays in %s. Too few images are left to compare it with fp32.", precision)
    elif _is_enough(agreement):
        log.info("The export stays in %s, and %s.", precision, agreement)
    else:
        log.warning("The export stays in %s, but now only %s. For fp32, run: cc cbm export", precision, agreement)


def run_batches(graph: onnx.ModelProto, batches: Inputs, name: str, on_progress: OnProgress) -> list[dict[str, Any]]:
    run, outputs = open_graph(graph, gpu=True), []
    with track_progress(on_progress, f"Checking the answers in {name}", len(batches), "batches", "") as advance:
        for batch in batches:
            outputs.append(run(batch))
            advance()
    return outputs


def _is_enough(agreement: Agreement) -> bool:
    return agreement.labels >= MIN_AGREEMENT.labels and agreement.top_concepts >= MIN_AGREEMENT.top_concepts
