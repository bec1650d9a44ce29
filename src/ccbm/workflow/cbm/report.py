"""A report on a project's held-out images."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ccbm.cbm.catalogue import Catalogue
from ccbm.core.arrays import Floats
from ccbm.core.progress import stage
from ccbm.data.datasets import find_photo, read_order
from ccbm.data.examples import Example
from ccbm.serve.batch import ImageResult, make_thumbnail
from ccbm.serve.inference import run_embeddings
from ccbm.serve.model import ExportedModel
from ccbm.serve.reasoning import Reasoner
from ccbm.serve.reports import write_report
from ccbm.serve.reports.gallery import SecondPass
from ccbm.store.store import Store
from ccbm.workflow.cbm.export import ExportOptions, export
from ccbm.workflow.steps.relabelling import StandingExamples
from ccbm.workflow.steps.status import require_model
from ccbm.workflow.steps.workspace import Workspace

_TOP = 5
_MAPPED = 24  # Each costs a pass through the backbone.


@stage("Writing the report")
def report_held_out(workspace: Workspace, path: Path, exported: Path) -> Path:
    """Explain every task's held-out images from their stored embeddings. The `exported` model maps a few of them."""
    store = workspace.store
    task, record = require_model(store, None)
    catalogue, tasks = store.catalogue(task), range(1, task + 1)
    with tempfile.TemporaryDirectory() as folder:
        model = ExportedModel(export(workspace, Path(folder, "head.onnx"), task, ExportOptions(head_only=True)))
    standing, results = StandingExamples(store, task), iter(list[ImageResult]())
    with_images = [number for number in tasks if not store.task(number).lost_images and store.task(number).images]
    if any(record.images[number - 1] for number in tasks if not store.task(number).purged):
        kinds = " and ".join(sorted({kind for kind, n in zip(record.measured_on, record.images, strict=True) if n}))
        subject = f"The {kinds} images of " + ("task 1" if task == 1 else f"tasks 1 to {task}")
        results = (r for number in tasks for r in _explain_held_out(store, standing, model, catalogue, number))
    elif with_images and workspace.can_retrain(with_images[-1]):
        subject, split = "Training images, as none are held out", workspace.split(with_images[-1])
        features = workspace.embedders.load(split.training, split.classes).features
        results = _explain(model, catalogue, split.training, features)
    else:
        subject = "No images, as all are purged or gone"
    second_pass = SecondPass(partial(ExportedModel, exported), _MAPPED, workspace.on_progress)
    write_report(results, model, path, subject, _TOP, second_pass)
    return path


def _explain_held_out(
    store: Store, standing: StandingExamples, model: ExportedModel, catalogue: Catalogue, task: int
) -> Iterator[ImageResult]:
    images, keys = standing.held_out(task)
    if not keys:
        return iter(())
    classes, known = store.task(task).image_classes, {(e.label, e.key): e for e in store.examples(task).all}
    pairs = ((classes[label], key) for label, key in zip(images.labels, keys, strict=True))
    return _explain(model, catalogue, [known.get(pair) or Example(*pair, Path()) for pair in pairs], images.features)


def _explain(
    model: ExportedModel, catalogue: Catalogue, examples: Sequence[Example], features: Floats
) -> Iterator[ImageResult]:
    reasoner = Reasoner(model.metadata, _TOP, None, False)
    rows = [row for row, example in enumerate(examples) if not catalogue.is_retired(example.label)]
    rows.sort(key=lambda row: read_order(examples[row]))
    for row, outputs in zip(rows, run_embeddings(model, features[rows]), strict=True):
        example = examples[row]
        prediction, photo = reasoner.explain(outputs, example.location), find_photo(example)
        yield ImageResult(prediction, catalogue.current(example.label), outputs, make_thumbnail(photo), photo)
