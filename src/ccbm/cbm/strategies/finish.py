"""The last step of every strategy: a temperature, and a detector for `unknown`."""

from ccbm.cbm.calibration import add_losses, best_temperature
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.model import Bottleneck, ConceptModel, Head
from ccbm.cbm.novelty import fit_novelty
from ccbm.cbm.training_task import TrainingTask, ValidationResult

Fit = tuple[Bottleneck, Head]


def finish_checkpoint(
    earlier: Checkpoint | None, lesson: TrainingTask, memory: ClassMemory, tried: Fit, final: Fit
) -> tuple[Checkpoint, ValidationResult]:
    """`tried` has not seen the validation images, and may be `final` itself. `memory` is that of `lesson.final`."""
    bottleneck, head = tried
    scores = bottleneck.scores(lesson.validation.features)
    logits = head.logits(scores)
    labels = lesson.targets(len(earlier.model.head.classes) if earlier else 0)[lesson.validation.labels]
    losses = add_losses(earlier.calibration if earlier else None, logits, labels)
    novelty = fit_novelty(memory, lesson.final, len(lesson.owned), earlier.model.novelty if earlier else None)
    model = ConceptModel(*final, best_temperature(losses), novelty)
    return Checkpoint(model, memory, losses), ValidationResult(
        logits.argmax(axis=1) == labels, bottleneck.concepts, scores
    )
