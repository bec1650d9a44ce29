"""A concept model's ONNX file: its metadata, and what must match the trained model before it is written."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.diff import class_weights, heaviest_first
from ccbm.cbm.model import ConceptModel, Head
from ccbm.core.arrays import Floats
from ccbm.data.preprocessing import Preprocessing
from ccbm.onnx_io.contract import Agreement, HeadTable, Metadata, Provenance
from ccbm.onnx_io.verify import Run, check_close

COMPARED_REASONS = 5
_NEVER = -1e30  # The bias of a class that is no longer in use. JSON has no infinity.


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


def expand_to_all_ids(model: ConceptModel, catalogue: Catalogue) -> ConceptModel:
    """The model with a place for each class that was retired or merged away, so that no id ever moves."""
    head, shape = model.head, (len(catalogue.names), len(model.bottleneck.concepts))
    weights, owned, biases = np.zeros(shape, np.float32), np.zeros(shape, bool), np.full(shape[0], _NEVER, np.float32)
    weights[catalogue.active], owned[catalogue.active], biases[catalogue.active] = head.weights, head.owned, head.biases
    return replace(model, head=Head(catalogue.names, weights, owned, biases, head.concept_means))


def build_metadata(
    checkpoint: Checkpoint, catalogue: Catalogue, preprocessing: Preprocessing | None, provenance: Provenance
) -> Metadata:
    model, (present, absent) = expand_to_all_ids(checkpoint.model, catalogue), _typical_scores(checkpoint)
    head, concepts = model.head, model.bottleneck.concepts
    ids = [heaviest_first(row) for row in head.weights]
    weights = [row[own].tolist() for row, own in zip(head.weights, ids, strict=True)]
    return Metadata(
        classes=head.classes,
        class_tasks=catalogue.tasks,
        retired=sorted(set(range(len(head.classes))) - set(catalogue.active)),
        former_names=catalogue.former_names(),
        concepts=concepts,
        class_concepts=class_weights(checkpoint.model),
        head=HeadTable(
            concept_ids=ids,
            weights=weights,
            biases=head.biases.tolist(),
            concept_means=head.concept_means.tolist(),
            present=present,
            absent=absent,
            temperature=model.temperature,
        ),
        preprocessing=preprocessing,
        provenance=provenance,
    )


def check_graph(run: Run, model: ConceptModel, probes: list[Probe]) -> None:
    for probe in probes:
        _compare(run(probe.inputs), model, probe.features)


def measure_agreement(exact: list[dict[str, Any]], rounded: list[dict[str, Any]]) -> Agreement:
    """Of two graphs' outputs on the same batches. An image whose label differs shares no reason."""
    labels, concepts = [], []
    for first, second in zip(exact, rounded, strict=True):
        for row, same in enumerate((first["label"] == second["label"]).tolist()):
            own, other = (set(part["top_concepts"][row, :COMPARED_REASONS].tolist()) - {-1} for part in (first, second))
            labels.append(same)
            concepts.append(same * (len(own & other) / len(own) if own else 1))
    return Agreement(images=len(labels), labels=100 * fmean(labels), top_concepts=100 * fmean(concepts))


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
