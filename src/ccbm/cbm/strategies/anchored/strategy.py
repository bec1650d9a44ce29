"""The default learner: statistics in place of images, own concepts only, rows tied to their words."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import apply_edits
from ccbm.cbm.memory import ClassMemory, update_memory
from ccbm.cbm.model import Bottleneck, Head
from ccbm.cbm.strategies.anchored.parallel_fit import parallel_fit
from ccbm.cbm.strategies.anchored.whitening import anchor_rows, whiten
from ccbm.cbm.strategies.finish import Fit, finish_checkpoint
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, Schedule, TrainingTask, ValidationResult
from ccbm.core.arrays import unit_length
from ccbm.core.progress import OnProgress, silent, track_progress


@dataclass(frozen=True)
class Anchored:
    schedule: Schedule = Schedule()

    def learn(
        self, earlier: Checkpoint | None, lesson: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        """Learn from `lesson.final`, and beside it once more without the validation images, to calibrate on them."""
        old_memory, old = (earlier.memory, earlier.model) if earlier else (None, None)
        owned = (kept_concepts(old.bottleneck, old.head) if old else {}) | lesson.owned

        def fitted(images: EmbeddedImages, on_step: Callable[[], None]) -> tuple[ClassMemory, Fit]:
            memory = update_memory(old_memory, images, len(lesson.owned), lesson.known)
            return memory, self.fit(memory, old.bottleneck if old else None, owned, lesson.rules, on_step)

        with track_progress(on_progress, "Learning", self.schedule.steps, "steps") as on_step:
            if len(lesson.final) == len(lesson.fitting):
                memory, final = fitted(lesson.fitting, on_step)
                tried = final
            else:
                with parallel_fit(partial(fitted, lesson.fitting)) as trial:
                    memory, final = fitted(lesson.final, on_step)
                    tried = trial()[1]
        return finish_checkpoint(earlier, lesson, memory, tried, final)

    def revise(self, checkpoint: Checkpoint, rules: FitOptions) -> Checkpoint:
        """The same classes under other edits, from the statistics alone."""
        model = checkpoint.model
        owned = kept_concepts(model.bottleneck, model.head)
        bottleneck, head = self.fit(checkpoint.memory, model.bottleneck, owned, rules)
        return replace(checkpoint, model=replace(model, bottleneck=bottleneck, head=head))

    def fit(
        self,
        memory: ClassMemory,
        frozen: Bottleneck | None,
        owned: dict[str, list[str]],
        rules: FitOptions,
        on_step: Callable[[], None] = lambda: None,
    ) -> tuple[Bottleneck, Head]:
        """Refit the head for all of `memory`'s classes, each on some of the concepts that it has `owned`.

        A concept that `frozen` lacks starts from its text embedding, and gets a row if a class keeps it.
        """
        from ccbm.cbm.strategies.anchored.solver import ConceptChoice, fit_rows_and_head

        width = memory.means.shape[1]
        frozen = frozen or Bottleneck([], np.empty((0, width), np.float32), np.empty(0, np.float32))
        ids = {text: index for index, text in enumerate(frozen.concepts)}
        old = len(ids)
        ownership = apply_edits(owned, rules.edits).checked()
        candidates = [[ids.setdefault(text, len(ids)) for text in own] for own in ownership.owned.values()]
        choice = ConceptChoice(candidates, [len(own) for own in ownership.required.values()], rules.concepts_per_class)
        concepts = list(ids)
        space = whiten(memory)
        starts = np.empty((0, width), np.float32)
        if len(concepts) > old:
            starts = anchor_rows(memory, space, np.stack([rules.texts[text] for text in concepts[old:]]))
        whitened = frozen.rows @ space.root
        found = fit_rows_and_head(space, unit_length(whitened), starts, choice, self.schedule, rules.seed, on_step)

        kept = found.support.sum(axis=0) > 0
        kept[:old] = True
        added = found.rows[old:][kept[old:]] @ space.inverse_root
        bottleneck = Bottleneck(
            [text for text, keep in zip(concepts, kept, strict=True) if keep],
            np.concatenate([frozen.rows, added]),
            np.concatenate([frozen.offsets, -added @ memory.centre]),
        )
        # Descent saw the frozen rows at unit variance; their own scale stays, so the weights give way.
        weights = found.weights[:, kept]
        weights[:, :old] /= np.maximum(np.linalg.norm(whitened, axis=1), 1e-12)
        concept_means = bottleneck.rows @ memory.centre + bottleneck.offsets
        return bottleneck, Head(list(owned), weights, found.support[:, kept], found.biases, concept_means)


def kept_concepts(bottleneck: Bottleneck, head: Head) -> dict[str, list[str]]:
    """What each class kept. It chooses among these alone from then on, so its reasons stay familiar."""
    return {
        name: [bottleneck.concepts[index] for index in np.flatnonzero(own)]
        for name, own in zip(head.classes, head.owned, strict=True)
    }
