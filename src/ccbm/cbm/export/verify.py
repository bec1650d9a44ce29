"""Check an exported graph against the trained model, and a quantized graph against the exact one."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.model import ConceptModel
from ccbm.core.arrays import Floats
from ccbm.core.stages import stage
from ccbm.onnx_io.contract import UNNAMED_OUTPUT, Agreement
from ccbm.onnx_io.verify import Run, check_close

COMPARED_REASONS = 5


@dataclass(frozen=True)
class Probe:
    """A batch for the file, and the features that the trained model sees for it."""

    inputs: NDArray[Any]
    features: Floats


@stage("Checking the exported model")
def check_graph(run: Run, model: ConceptModel, probes: list[Probe]) -> None:
    for probe in probes:
        _check_outputs(run(probe.inputs), model, probe.features)


def measure_agreement(exact: list[dict[str, Any]], quantized: list[dict[str, Any]]) -> Agreement:
    """Compare two graphs' outputs on the same batches. An image whose label differs shares no reason."""
    labels, concepts = [], []
    for first, second in zip(exact, quantized, strict=True):
        for row, same in enumerate((first["label"] == second["label"]).tolist()):
            exact_ids, quantized_ids = (
                set(part["top_concepts"][row, :COMPARED_REASONS].tolist()) - {-1} for part in (first, second)
            )
            labels.append(same)
            concepts.append(same * (len(exact_ids & quantized_ids) / len(exact_ids) if exact_ids else 1))
    return Agreement(images=len(labels), labels=100 * fmean(labels), top_concepts=100 * fmean(concepts))


def _check_outputs(outputs: dict[str, Any], model: ConceptModel, features: Floats) -> None:
    logits = model.logits(features)
    unnamed = np.zeros_like(logits) if model.unnamed is None else model.unnamed.logits(features)
    summed = outputs["top_contributions"].sum(axis=1) + outputs["remainder"] + outputs["bias"]
    pairs = {
        "concept scores": (outputs["concept_scores"], model.bottleneck.scores(features)),
        "unnamed logits": (outputs[UNNAMED_OUTPUT], unnamed),
        "logits": (outputs["logits"], logits),
        "probabilities": (outputs["probabilities"], np.exp(log_softmax(logits / model.temperature))),
        "familiarities": (outputs["familiarity"], model.novelty.familiarity(features)),
        "summed contributions": (summed, logits.max(axis=1)),
    }
    for name, (exported, trained) in pairs.items():
        check_close(name, exported, trained)
