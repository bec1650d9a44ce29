"""What the papers' strategies share: the way from their trained layers to a model like any other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import Edit, ban_mask
from ccbm.cbm.layers import Layers
from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.model import Bottleneck, Head
from ccbm.cbm.strategies.finish import finish_checkpoint
from ccbm.cbm.training_task import FitOptions, TrainingTask, ValidationResult
from ccbm.core.arrays import Floats
from ccbm.core.names import phrase_key
from ccbm.errors import CcbmError
from ccbm.replay.exemplars import Exemplars


def inherit_layers(earlier: Checkpoint | None, lesson: TrainingTask) -> Layers:
    return earlier.layers if earlier and earlier.layers else Layers.empty(lesson.fitting.features.shape[1])


class PaperStrategy:
    """Learns from `lesson.fitting` alone, so that the validation images can stop a fit and set the temperature."""

    def shown(self, layers: Layers, memory: ClassMemory) -> Layers:
        """The layers as users get them."""
        return layers

    def conclude(
        self,
        earlier: Checkpoint | None,
        lesson: TrainingTask,
        layers: Layers,
        memory: ClassMemory,
        exemplars: Exemplars | None = None,
    ) -> tuple[Checkpoint, ValidationResult]:
        """`memory` is that of `lesson.final`. It gives `unknown` and the means that contributions start from."""
        old_classes = earlier.model.head.classes if earlier else []
        fit = self._explained(layers, memory, [*old_classes, *lesson.owned], lesson.rules.edits)
        checkpoint, trial = finish_checkpoint(earlier, lesson, memory, fit, fit)
        return replace(checkpoint, layers=layers, exemplars=exemplars), trial

    def revise(self, checkpoint: Checkpoint, rules: FitOptions) -> Checkpoint:
        """Nothing can be refitted without images. So a ban takes a contribution out, and adding only lifts a ban."""
        assert checkpoint.layers is not None
        model, (*before, last) = checkpoint.model, rules.edits
        if last.action == "add" and last.class_name in model.head.classes:
            known = [text for text in model.bottleneck.concepts if phrase_key(text) == phrase_key(last.concept)]
            if not ban_mask([last.class_name], known, before).any():
                raise CcbmError(
                    f"Only the strategy anchored can give a learned class a concept. With this one, put "
                    f"{last.concept!r} in a concepts file and run: cc concepts build --task N --from FILE"
                )
        _, head = self._explained(checkpoint.layers, checkpoint.memory, model.head.classes, rules.edits)
        return replace(checkpoint, model=replace(model, head=head))

    def _explained(
        self, layers: Layers, memory: ClassMemory, classes: list[str], edits: Sequence[Edit]
    ) -> tuple[Bottleneck, Head]:
        layers = self.shown(layers, memory)
        means: Floats = layers.rows @ memory.centre + layers.offsets
        weights = np.where(ban_mask(classes, layers.concepts, edits), 0, layers.weights)
        head = Head(classes, weights, layers.owned, layers.biases + layers.weights @ means, means)
        return Bottleneck(layers.concepts, layers.rows, layers.offsets), head
