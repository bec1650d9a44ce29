"""Write the ONNX file, once onnxruntime has shown that it answers as the trained model does."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from ccbm.arrays import Floats, Pixels
from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.difference import class_weights
from ccbm.cbm.model import ConceptModel
from ccbm.contract import HeadTable, ImageInput, Metadata, Provenance
from ccbm.data.images import Preprocessing
from ccbm.errors import CcbmError
from ccbm.files import atomic

# In the units of scores (standard deviations) and logits. Resizing rounds a few pixels the other way.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Probe:
    """A batch for the file, and the features that the trained model sees for it."""

    inputs: NDArray[Any]
    features: Floats


def probe_images(size: int) -> list[Pixels]:
    """Batches of one and two coloured blurs, wide and tall, that the graph must shrink and enlarge."""
    generator = np.random.default_rng(0)

    def blur(width: int, height: int) -> Pixels:
        coarse = Image.fromarray(generator.integers(256, size=(6, 6, 3), dtype=np.uint8))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    return [np.stack([blur(2 * size + 5, size + 31)]), np.stack([blur(size // 2, size - 3) for _ in range(2)])]


def _typical_scores(checkpoint: Checkpoint) -> tuple[list[float], list[float]]:
    """Each concept's score where it is present and where it is absent, at least a unit apart."""
    bottleneck, head = checkpoint.model.bottleneck, checkpoint.model.head
    distances = (checkpoint.memory.means - checkpoint.memory.centre) @ bottleneck.rows.T
    owners, others = (
        (distances * mask).sum(axis=0) / np.maximum(mask.sum(axis=0), 1) for mask in (head.owned, ~head.owned)
    )
    absent = head.concept_means + np.minimum(others, 0)
    return np.maximum(head.concept_means + owners, absent + 1).tolist(), absent.tolist()


def describe(checkpoint: Checkpoint, preprocessing: Preprocessing | None, provenance: Provenance) -> Metadata:
    model, (present, absent) = checkpoint.model, _typical_scores(checkpoint)
    head, concepts = model.head, model.bottleneck.concepts
    ids = [[int(i) for i in np.argsort(-row, kind="stable") if row[i]] for row in head.weights]
    weights = [row[own].tolist() for row, own in zip(head.weights, ids, strict=True)]
    return Metadata(
        classes=head.classes,
        concepts=concepts,
        class_concepts=class_weights(model),
        head=HeadTable(
            concept_ids=ids,
            weights=weights,
            biases=head.biases.tolist(),
            concept_means=head.concept_means.tolist(),
            present=present,
            absent=absent,
            temperature=model.temperature,
        ),
        preprocessing=ImageInput(**asdict(preprocessing)) if preprocessing else None,
        provenance=provenance,
    )


def write_checked(
    graph: onnx.ModelProto, metadata: Metadata, model: ConceptModel, probes: list[Probe], path: Path
) -> None:
    """Nothing appears at `path`, and what is there stays, unless the graph passes on every probe."""
    graph.producer_name, graph.producer_version = "ccbm", metadata.provenance.ccbm_version
    onnx.helper.set_model_props(graph, metadata.entries())
    with atomic(path) as draft:
        draft.write_bytes(graph.SerializeToString())
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        for probe in probes:
            outputs = session.run(None, {session.get_inputs()[0].name: probe.inputs})
            _compare(dict(zip(names, outputs, strict=True)), model, probe.features)
        del session  # Windows cannot rename a file that is open.


def _compare(outputs: dict[str, Any], model: ConceptModel, features: Floats) -> None:
    logits = model.logits(features)
    explained = outputs["top_contributions"].sum(axis=1) + outputs["remainder"] + outputs["bias"]
    pairs = {
        "concept scores": (outputs["concept_scores"], model.bottleneck.scores(features)),
        "logits": (outputs["logits"], logits),
        "probabilities": (outputs["probabilities"], np.exp(log_softmax(logits / model.temperature))),
        "familiarities": (outputs["familiarity"], model.novelty.familiarity(features)),
        "summed contributions": (explained, logits.max(axis=1)),
    }
    for name, (exported, trained) in pairs.items():
        gap = float((np.abs(exported - trained) / (1 + np.abs(trained) / 10)).max())
        if not gap <= _TOLERANCE:
            raise CcbmError(
                f"The exported model's {name} differ from the trained model's by {gap:.3g}, so no file was written."
            )
