"""A concept model's ONNX file: its metadata, and what must match the trained model before it is written."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ccbm.arrays import Floats
from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.difference import class_weights
from ccbm.cbm.model import ConceptModel
from ccbm.contract import HeadTable, ImageInput, Metadata, Provenance
from ccbm.data.images import Preprocessing
from ccbm.graphs.checking import check_close, checked_file


@dataclass(frozen=True)
class Probe:
    """A batch for the file, and the features that the trained model sees for it."""

    inputs: NDArray[Any]
    features: Floats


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
    with checked_file(graph, metadata.entries(), path) as run:
        for probe in probes:
            _compare(run(probe.inputs), model, probe.features)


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
        check_close(name, exported, trained)
