"""Quantize a graph, and check how far it agrees with the exact one."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ccbm.cbm.export.graph import ROWS, WHITENING
from ccbm.cbm.export.verify import measure_agreement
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

MIN_AGREEMENT = Agreement(images=10, labels=98, top_concepts=95)
_MAX_PHOTOS, _MAX_EMBEDDINGS = 200, 5000


def quantize(graph: onnx.ModelProto, precision: Precision) -> None:
    quantize_weights(graph, precision, lambda name: name.startswith("tower/") or name in (ROWS, WHITENING))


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


def check_agreement(
    graph: onnx.ModelProto, precision: Precision, batches: list[NDArray[Any]], on_progress: OnProgress
) -> Agreement:
    """Compare `graph` with its quantized form, and raise if that falls short. `graph` is used up."""
    run_exact, exact, quantized = open_graph(graph, gpu=True), [], []
    quantize(graph, precision)
    run_quantized = open_graph(graph, gpu=True)
    with track_progress(on_progress, f"Comparing {precision} with fp32", len(batches), "batches", "") as advance:
        for batch in batches:
            exact.append(run_exact(batch))
            quantized.append(run_quantized(batch))
            advance()
    agreement = measure_agreement(exact, quantized)
    is_finite = all(np.isfinite(outputs["logits"]).all() for outputs in quantized)
    if not is_finite or agreement.labels < MIN_AGREEMENT.labels or agreement.top_concepts < MIN_AGREEMENT.top_concepts:
        raise CcbmError(
            f"In {precision} the model {agreement}. It must reach {MIN_AGREEMENT.labels:g}% and "
            f"{MIN_AGREEMENT.top_concepts:g}%, so no file was written. Use a higher precision."
        )
    return agreement
