"""Export a task's model."""

from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
import onnx

from ccbm import __version__
from ccbm.cbm.export.graph import head_graph, image_graph
from ccbm.cbm.export.metadata import COMPARED_REASONS, Probe, build_metadata, check_graph, expand_to_all_ids
from ccbm.cbm.model import ConceptModel
from ccbm.core.progress import track_progress
from ccbm.data.images import decode
from ccbm.embedding.encoders import Encoder
from ccbm.embedding.runners.onnx_runner import traced_tower
from ccbm.errors import CcbmError
from ccbm.onnx_io.checksum import has_checksum
from ccbm.onnx_io.contract import EXPORTS_FOLDER, Precision, Provenance
from ccbm.onnx_io.verify import check_model_path, open_graph, probe_images, write_model
from ccbm.store import Store
from ccbm.store.records import ModelRecord
from ccbm.workflow.cbm import quantize
from ccbm.workflow.steps.embedders import Embedders
from ccbm.workflow.steps.status import require_model

DEFAULT_TOP = 10


def export(
    store: Store,
    models: Embedders,
    path: Path,
    task: int | None,
    head_only: bool,
    top: int = DEFAULT_TOP,
    precision: Precision = "fp32",
    probe: Path | None = None,
) -> Path:
    """Nothing appears at `path`, and what is there stays, unless the file passes its checks."""
    if top < 1:
        raise CcbmError(f"--top must be 1 or more, not {top}.")
    if precision not in get_args(Precision):
        raise CcbmError(f"--precision is one of {', '.join(get_args(Precision))}, not {precision!r}.")
    if probe and (head_only or precision == "fp32"):
        raise CcbmError("--probe gives the images on which a --precision is checked, in a file that takes images.")
    check_model_path(path)
    task, record = require_model(store, task)
    if head_only:
        _write(store, models, path, task, record, None, top, precision, None)
        return path
    with track_progress(models.on_progress, "Exporting and checking", 1, "files", "") as advance:
        _write(store, models, path, task, record, models.backbone, top, precision, probe)
        if path.resolve().parent == store.root:
            export_earlier_heads(store, models, top)
        advance()
    return path


def export_earlier_heads(store: Store, models: Embedders, top: int = DEFAULT_TOP) -> None:
    """The files by which `cc serve` answers for each task but the latest."""
    folder, wanted = store.root / EXPORTS_FOLDER, []
    records = [(task, record) for task in store.tasks() if (record := store.model(task))]
    for task, record in records[:-1]:
        wanted.append(folder / f"task-{task}-{record.weights[:12]}.onnx")
        with suppress(OSError, CcbmError):
            if has_checksum(wanted[-1]):
                continue
        _write(store, models, wanted[-1], task, record, None, top, "fp32", None)
    for old in set(folder.glob(f"task-*-{'[0-9a-f]' * 12}.onnx")) - set(wanted):
        old.unlink()


def _write(
    store: Store,
    models: Embedders,
    path: Path,
    task: int,
    record: ModelRecord,
    backbone: Encoder | None,
    top: int,
    precision: Precision,
    probe: Path | None,
) -> None:
    checkpoint, catalogue = store.checkpoint(task, record), store.catalogue(task)
    model, means = expand_to_all_ids(checkpoint.model, catalogue), checkpoint.memory.means
    preprocessing = backbone.runner.preprocessing if backbone else None
    batches = [] if precision == "fp32" else quantize.samples(store, task, preprocessing, probe)

    def build(top: int) -> onnx.ModelProto:
        if backbone is None:
            return head_graph(model, top)
        return image_graph(model, top, onnx.load(traced_tower(backbone)), backbone.runner.preprocessing)

    probes = _probes(model, backbone) if backbone else [Probe(part, part) for part in (means[:1], 7 * means[:256])]
    graph, provenance = build(top), _provenance(task, record, list(map(str, catalogue.changes.values())))
    check_graph(open_graph(graph), model, probes)
    if batches:
        provenance.precision = precision
        provenance.agreement = quantize.measured(build(COMPARED_REASONS), precision, batches, models.on_progress)
        quantize.round_weights(graph, precision)
    write_model(graph, build_metadata(checkpoint, catalogue, preprocessing, provenance).entries(), path)


def _probes(model: ConceptModel, backbone: Encoder) -> list[Probe]:
    """They go through Pillow and torch, and need none of the user's photos."""
    runner, preprocessing = backbone.runner, backbone.runner.preprocessing
    probes = [
        Probe(batch, runner.embed_pixels(np.stack([preprocessing.resize(decode(image)) for image in batch])))
        for batch in probe_images(preprocessing.size)
    ]
    if probes[0].features.shape[1] != model.bottleneck.rows.shape[1]:
        raise CcbmError(
            f"The model learned from features of width {model.bottleneck.rows.shape[1]}, but {backbone.name} "
            f"gives {probes[0].features.shape[1]}. Export with --head-only."
        )
    return probes


def _provenance(task: int, record: ModelRecord, class_changes: list[str]) -> Provenance:
    return Provenance(
        ccbm_version=__version__,
        task=task,
        strategy=record.strategy,
        encoder=record.encoder,
        backbone=record.backbone or record.encoder,
        revisions=record.revisions,
        concept_sources=record.concept_sources,
        edits=[str(edit) for edit in record.edits],
        model_digest=record.weights,
        class_changes=class_changes,
    )
