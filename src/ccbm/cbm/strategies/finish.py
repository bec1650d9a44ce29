"""The last step of every strategy: a temperature, and a detector for `unknown`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.calibration import add_losses, best_temperature
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import all_concepts
from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.model import Classifier, ConceptModel
from ccbm.cbm.novelty import fit_novelty
from ccbm.cbm.training_task import TrainingTask, ValidationResult
from ccbm.core.arrays import unit_length


class Validation(NamedTuple):
    """The calibration curve with a task's `losses` added, and the `result` on its validation images."""

    losses: NDArray[np.float64]
    result: ValidationResult


def validate(earlier: Checkpoint | None, task: TrainingTask, fit: Classifier) -> Validation:
    """Measure a fit that has not seen the validation images. Only the task's own concepts are scored."""
    bottleneck, features = fit.bottleneck, unit_length(task.validation.features)
    logits = fit.logits(features)
    labels = task.model_labels(len(earlier.model.head.classes) if earlier else 0)[task.validation.labels]
    losses = add_losses(earlier.calibration if earlier else None, logits, labels)
    proposed = set(all_concepts(task.owned))
    ids = [i for i in np.flatnonzero(fit.head.owned.any(axis=0)).tolist() if bottleneck.concepts[i] in proposed]
    scores = features @ bottleneck.rows[ids].T + bottleneck.offsets[ids]
    concepts = [bottleneck.concepts[concept_id] for concept_id in ids]
    return Validation(losses, ValidationResult(logits.argmax(axis=1) == labels, concepts, scores))


def finish_checkpoint(
    earlier: Checkpoint | None, task: TrainingTask, memory: ClassMemory, fit: Classifier, validation: Validation
) -> tuple[Checkpoint, ValidationResult]:
    """Calibrate `fit` and give it a novelty detector. `memory` is that of `task.final`."""
    novelty = fit_novelty(memory, task.final, len(task.owned), earlier.model.novelty if earlier else None)
    model = ConceptModel.of(fit, best_temperature(validation.losses), novelty)
    return Checkpoint(model, memory, validation.losses), validation.result
