"""A file in lower precision, and how far it agrees with the exact one."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ccbm.cbm.export.graph import ROWS, WHITENING
from ccbm.cbm.export.metadata import measure_agreement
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
from ccbm.store import Store

LEAST = Agreement(images=10, labels=98, top_concepts=95)
_MOST_PHOTOS, _MOST_EMBEDDINGS = 200, 5000


def round_weights(graph: onnx.ModelProto, precision: Precision) -> None:
    quantize_weights(graph, precision, lambda name: name.startswith("tower/") or name in (ROWS, WHITENING))


def samples(store: Store, task: int, preprocessing: Preprocessing | None, probe: Path | None) -> list[NDArray[Any]]:
    """Batches of the project's photos or of `probe`'s. For a head-only file, of held-out embeddings."""
    tasks = range(1, task + 1)
    if preprocessing is None:
        rows = [row for number in tasks for row in store.held_out(number)[0].features]
        found: list[NDArray[Any]] = rows[:: len(rows) // _MOST_EMBEDDINGS + 1]
    else:
        examples = read_any_images(probe) if probe else [e for number in tasks for e in store.examples(number).all]
        found = list(islice(_pixels(usable(examples), preprocessing), _MOST_PHOTOS))
    if len(found) < LEAST.images:
        advice = "Give some with --probe DATA." if preprocessing else "Export in fp32."
        raise CcbmError(f"A lower precision is checked on {LEAST.images} images or more, not {len(found)}. {advice}")
    return [np.stack(found[start : start + 8]) for start in range(0, len(found), 8)]


def _pixels(examples: list[Example], preprocessing: Preprocessing) -> Iterator[Pixels]:
    """In the order of their digests, which is a fair draw from all classes."""
    for example in sorted(examples, key=lambda example: example.key):
        if (photo := find_photo(example)) and not isinstance(pixels := pixels_or_problem(photo, preprocessing), str):
            yield pixels


def measured(
    graph: onnx.ModelProto, precision: Precision, batches: list[NDArray[Any]], on_progress: OnProgress
) -> Agreement:
    """Raises if it falls short. `graph` is used up."""
    first, exact, rounded = open_graph(graph, gpu=True), [], []
    round_weights(graph, precision)
    second = open_graph(graph, gpu=True)
    with track_progress(on_progress, f"Comparing {precision} with fp32", len(batches), "batches", "") as advance:
        for batch in batches:
            exact.append(first(batch))
            rounded.append(second(batch))
            advance()
    found = measure_agreement(exact, rounded)
    sound = all(np.isfinite(outputs["logits"]).all() for outputs in rounded)
    if not sound or found.labels < LEAST.labels or found.top_concepts < LEAST.top_concepts:
        raise CcbmError(
            f"In {precision} the model {found}. It must reach {LEAST.labels:g}% and {LEAST.top_concepts:g}%, "
            "so no file was written. Use a higher precision."
        )
    return found
