"""LG-CBM (algorithm 1 of its supplement), and the ablations of its tables 8 and 9."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.layers import Layers
from ccbm.cbm.memory import ClassMemory, update_memory
from ccbm.cbm.strategies.papers.base import PaperStrategy, inherit_layers
from ccbm.cbm.strategies.papers.prototypes import AugmentedImages, TrainingData, gaussian_pairs, pair_classes
from ccbm.cbm.training_task import EmbeddedImages, TrainingTask, ValidationResult
from ccbm.core.arrays import unit_length
from ccbm.core.progress import OnProgress, silent
from ccbm.settings import LgCbmSettings

# Adam never lands on zero: a weight that the net holds there jitters within about two steps of it.
_JITTER = 0.002


@dataclass(frozen=True)
class LgCbm(PaperStrategy):
    """`old_classes` are kept by prototype augmentation, by a loss on their bare means, or not at all.

    Its lesson's concepts are the selected ones, and its texts are embedded within `settings.template`.
    """

    settings: LgCbmSettings
    old_classes: Literal["augmented", "means", "forgotten"] = "augmented"

    def learn(
        self, earlier: Checkpoint | None, lesson: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        from ccbm.cbm.strategies.papers.joint_descent import fit_jointly

        before = inherit_layers(earlier, lesson)
        memory = update_memory(earlier.memory if earlier else None, lesson.final, len(lesson.owned))
        material, rules = self._material(earlier, lesson, memory), lesson.rules
        layers = fit_jointly(before, lesson.owned, rules.texts, material, self.settings, rules.seed, on_progress)
        return self.conclude(earlier, lesson, layers, memory)

    def _material(self, earlier: Checkpoint | None, lesson: TrainingTask, memory: ClassMemory) -> TrainingData:
        old, fitting = earlier.model.head.classes if earlier else [], lesson.fitting
        embeddings = None if fitting.embeddings is None else unit_length(fitting.embeddings)
        images = EmbeddedImages(unit_length(fitting.features), len(old) + fitting.labels, embeddings)
        if earlier and self.old_classes == "augmented":
            pairs = pair_classes(memory, np.stack([lesson.names[name] for name in old]))
            return TrainingData(
                AugmentedImages(images, memory, pairs), gaussian_pairs(earlier.memory, lesson.rules.seed)
            )
        means = earlier.memory.means if earlier and self.old_classes == "means" else None
        return TrainingData(AugmentedImages(images, memory, np.empty(0, np.int64)), prototypes=means)

    def shown(self, layers: Layers, memory: ClassMemory) -> Layers:
        """The same logits from scores of unit variance, as every model has, and with a head that is truly sparse."""
        variances = ((layers.rows @ (memory.within(1) + memory.between())) * layers.rows).sum(axis=1)
        spread = np.sqrt(variances).astype(np.float32)
        weights = np.where(np.abs(layers.weights) < _JITTER, 0, layers.weights)
        rows = layers.rows / spread[:, None]
        offsets = -rows @ memory.centre
        return replace(
            layers, rows=rows, offsets=offsets, weights=weights * spread, biases=-(weights * spread) @ offsets
        )
