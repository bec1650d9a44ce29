"""Export a task's model, and report on a project's held-out images."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from ccbm import __version__
from ccbm.cbm.export import Probe, describe, write_checked
from ccbm.cbm.graph import head_graph, image_graph
from ccbm.cbm.model import ConceptModel
from ccbm.conceptbank.encoders import Encoder
from ccbm.contract import Provenance
from ccbm.data.datasets import photo_of, place
from ccbm.data.images import Preprocessing, decode
from ccbm.errors import CcbmError
from ccbm.files import user_cache
from ccbm.graphs.checking import check_model_path, probe_images
from ccbm.progress import Progress
from ccbm.records import ModelRecord
from ccbm.serve.batch import Case
from ccbm.serve.predictor import Predictor
from ccbm.serve.report import write_report
from ccbm.stages.caching import prepare
from ccbm.stages.models import Models
from ccbm.stages.status import learned
from ccbm.store import Store

DEFAULT_TOP = 10


def export(store: Store, models: Models, path: Path, task: int | None, head_only: bool, top: int = DEFAULT_TOP) -> Path:
    if top < 1:
        raise CcbmError(f"--top must be 1 or more, not {top}.")
    check_model_path(path)
    task, record = learned(store, task)
    checkpoint = store.checkpoint(task, record)
    model, means = checkpoint.model, checkpoint.memory.means
    if head_only:
        graph, preprocessing, probes = (
            head_graph(model, top),
            None,
            [Probe(part, part) for part in (means[:1], 7 * means)],
        )
    else:
        models.on_progress(Progress("Exporting and checking", 0, 1, "files"))
        graph, preprocessing, probes = _with_backbone(model, models.backbone, top)
    write_checked(graph, describe(checkpoint, preprocessing, _provenance(task, record)), model, probes, path)
    if not head_only:
        models.on_progress(Progress("Exporting and checking", 1, 1, "files"))
    return path


def _with_backbone(
    model: ConceptModel, backbone: Encoder, top: int
) -> tuple[onnx.ModelProto, Preprocessing, list[Probe]]:
    """The probes go through Pillow and torch, as training images do, and need none of the user's photos."""
    import torch

    from ccbm.conceptbank.encoders.towers import Runner
    from ccbm.graphs.tower import traced_tower

    towers = backbone.load()
    runner, preprocessing = Runner(towers, torch.device("cpu")), towers.preprocessing
    probes = [
        Probe(batch, runner.embed_pixels(np.stack([preprocessing.resize(decode(image)) for image in batch])))
        for batch in probe_images(preprocessing.size)
    ]
    if probes[0].features.shape[1] != model.bottleneck.rows.shape[1]:
        raise CcbmError(
            f"The model learned from features of width {model.bottleneck.rows.shape[1]}, but {backbone.name} "
            f"gives {probes[0].features.shape[1]}. Export with --head-only."
        )
    tower = traced_tower(towers.image, preprocessing.size, user_cache() / "towers" / f"{backbone.key}.onnx")
    return image_graph(model, top, tower, preprocessing), preprocessing, probes


def _provenance(task: int, record: ModelRecord) -> Provenance:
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
    )


def report_held_out(store: Store, models: Models, path: Path) -> Path:
    """Explain every task's held-out images from their stored embeddings, so that none is encoded again."""
    task, record = learned(store, None)
    with tempfile.TemporaryDirectory() as folder:
        predictor = Predictor(export(store, models, Path(folder, "head.onnx"), task, head_only=True))
    if any(record.images):
        kinds = " and ".join(sorted(set(record.measured_on)))
        subject = f"The {kinds} images of " + ("task 1" if task == 1 else f"tasks 1 to {task}")
        cases = [case for number in range(1, task + 1) for case in _held_out_cases(store, predictor, number)]
    else:
        subject, prepared = "Training images, as none could be held out", prepare(store, models, task)
        features = models.embedded(prepared.training, prepared.classes).features
        cases = [
            Case(replace(result, path=example.location), example.label, photo_of(example))
            for example, result in zip(prepared.training, predictor.predict_embeddings(features), strict=True)
        ]
    write_report(cases, predictor.metadata, path, subject)
    return path


def _held_out_cases(store: Store, predictor: Predictor, task: int) -> Iterator[Case]:
    images, keys = store.held_out(task)
    classes, examples = (store.task(task).classes, {example.key: example for example in store.examples(task).all})
    results = predictor.predict_embeddings(images.features)
    photos = {e.key: photo_of(e) for e in sorted((examples[key] for key in keys if key in examples), key=place)}
    for index in np.argsort(images.labels, kind="stable"):
        example = examples.get(keys[index])
        result = replace(results[index], path=example.location if example else None)
        yield Case(result, classes[images.labels[index]], photos.get(keys[index]))
