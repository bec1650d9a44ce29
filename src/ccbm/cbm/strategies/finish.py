"""The last step of every strategy: a temperature, and a detector for `unknown`."""

from ccbm.cbm.calibration import add_losses, best_temperature
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.novelty import fit_novelty
from ccbm.cbm.strategies.base import Fit
from ccbm.cbm.training_task import TrainingTask, ValidationResult


def finish_checkpoint(
    earlier: Checkpoint | None, task: TrainingTask, memory: ClassMemory, validation_fit: Fit, final_fit: Fit
) -> tuple[Checkpoint, ValidationResult]:
    """Calibrate `final_fit` and give it a novelty detector. `memory` is that of `task.final`.

    `validation_fit` has not seen the validation images, and may be `final_fit` itself.
    """
    bottleneck, head = validation_fit
    scores = bottleneck.scores(task.validation.features)
    logits = head.logits(scores)
    labels = task.model_labels(len(earlier.model.head.classes) if earlier else 0)[task.validation.labels]
    losses = add_losses(earlier.calibration if earlier else None, logits, labels)
    novelty = fit_novelty(memory, task.final, len(task.owned), earlier.model.novelty if earlier else None)
    model = ConceptModel(*final_fit, best_temperature(losses), novelty)
    result = ValidationResult(logits.argmax(axis=1) == labels, bottleneck.concepts, scores)
    return Checkpoint(model, memory, losses), result
