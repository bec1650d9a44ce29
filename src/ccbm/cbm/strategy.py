"""What every strategy does, and what only some can."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.calibration import add_losses, best_temperature
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import all_concepts
from ccbm.cbm.model import Bottleneck, Classifier, ConceptModel
from ccbm.cbm.novelty import fit_novelty
from ccbm.cbm.statistics import ClassMemory
from ccbm.cbm.training_task import FitOptions, Owned, TrainingTask, ValidationResult
from ccbm.core.arrays import Floats, unit_length
from ccbm.core.progress import OnProgress, silent


@dataclass(frozen=True)
class CandidatePool:
    """Every phrase that a task's source proposed, with its `owners`. A selection may be cached in `cache_folder`."""

    owners: dict[str, list[str]]
    embed: Callable[[Sequence[str]], Floats]
    cache_folder: Path


class Strategy(ABC):
    """A way to learn a task on top of the last. Callers go by what it declares, never by its name or type."""

    # It has `fit`, which needs no image and obeys `FitOptions.unnamed`.
    refits_from_statistics: ClassVar[bool] = False
    # It takes more images of known classes, and its models' classes can be renamed, merged and retired by `fit`.
    changes_classes: ClassVar[bool] = False
    # It obeys `FitOptions.teaching`. To any other strategy, only a no counts, as a ban.
    learns_from_answers: ClassVar[bool] = False
    # It uses `FitOptions.descriptions` and `corrections`, and can learn a class that has no image.
    learns_from_few: ClassVar[bool] = False
    # It has `select_concepts`, which takes the place of the bank's filters.
    selects_concepts: ClassVar[bool] = False
    # Its tasks must bring the images of all earlier classes again.
    needs_earlier_images: ClassVar[bool] = False

    @abstractmethod
    def learn(
        self, earlier: Checkpoint | None, task: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        """Learn `task` on top of the `earlier` checkpoint."""

    @abstractmethod
    def revise(self, checkpoint: Checkpoint, options: FitOptions) -> Checkpoint:
        """Make a learned model obey `options.edits`, without any image."""

    def prompts(self, concepts: Sequence[str], earlier_classes: Sequence[str]) -> list[str]:
        """List the texts whose embeddings `learn` needs in `FitOptions.texts`."""
        return list(concepts)

    def fit(self, memory: ClassMemory, frozen: Bottleneck | None, owned: Owned, options: FitOptions) -> Classifier:
        """Fit all of `memory`'s classes, and add rows for the `owned` concepts that `frozen` lacks."""
        raise NotImplementedError

    def select_concepts(
        self, task: TrainingTask, pool: CandidatePool, on_progress: OnProgress
    ) -> tuple[dict[str, list[str]], float]:
        """Choose each new class's concepts. Also return the seconds that this took, now or when it was cached."""
        raise NotImplementedError


class Validation(NamedTuple):
    """The calibration curve with a task's `losses` added, and the `result` on its validation images."""

    losses: NDArray[np.float64]
    result: ValidationResult


def validate(earlier: Checkpoint | None, task: TrainingTask, fit: Classifier) -> Validation:
    """Measure a fit that has not seen the validation images. Only the task's own concepts are scored."""
    bottleneck = fit.bottleneck
    features = unit_length(task.validation.features)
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
