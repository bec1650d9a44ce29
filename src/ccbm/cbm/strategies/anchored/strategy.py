"""The default learner: statistics in place of images, own concepts only, rows tied to their words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.edits import all_concepts, apply_edits
from ccbm.cbm.large_arrays import append_rows, sparse_zeros
from ccbm.cbm.memory import ClassMemory, update_memory
from ccbm.cbm.model import Bottleneck, Head
from ccbm.cbm.priors import HEAD_START, expected_means, predict_missing_means
from ccbm.cbm.strategies.anchored.anchors import new_anchors, word_anchors
from ccbm.cbm.strategies.anchored.parallel_fit import limit_threads, parallel_fit
from ccbm.cbm.strategies.anchored.renewal import find_outdated
from ccbm.cbm.strategies.anchored.schedule import Schedule
from ccbm.cbm.strategies.anchored.whitening import whiten
from ccbm.cbm.strategies.base import Fit, Strategy
from ccbm.cbm.strategies.finish import Validation, finish_checkpoint, validate
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, TrainingTask, ValidationResult
from ccbm.core.progress import OnProgress, silent, track_progress

# At once. With more, one fit keeps the cores busy, and the second can use the memory that the first has left.
_MOST_CLASSES_FOR_TWO_FITS = 500


@dataclass(frozen=True)
class Anchored(Strategy):
    refits_from_statistics = True
    changes_classes = True
    learns_from_answers = True
    learns_from_few = True

    schedule: Schedule = Schedule()

    def learn(
        self, earlier: Checkpoint | None, task: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        """Learn from `task.final`, and beside it once more without the validation images, to calibrate on them."""
        old_memory, old_model = (earlier.memory, earlier.model) if earlier else (None, None)
        frozen = old_model.bottleneck if old_model else None
        kept = kept_concepts(old_model.bottleneck, old_model.head) if old_model else {}
        owned, changed = kept | task.owned, task.model_labels(len(kept)).tolist()

        def fit_images(images: EmbeddedImages, on_step: Callable[[], None]) -> tuple[ClassMemory, Fit]:
            memory = update_memory(old_memory, images, len(task.owned), task.known_labels)
            if not memory.counts.all():
                memory = predict_missing_means(memory, task.options.describe(owned))
            return memory, self.fit(memory, frozen, owned, task.options, on_step, changed)

        def fit_and_validate(on_step: Callable[[], None]) -> Validation:
            return validate(earlier, task, fit_images(task.fitting, on_step)[1])

        twice = len(task.final) != len(task.fitting)
        in_turn = twice and len(owned) > _MOST_CLASSES_FOR_TWO_FITS
        progress = track_progress(on_progress, "Learning", (2 if in_turn else 1) * self.schedule.steps, "steps")
        with limit_threads(len(owned), 2 if twice and not in_turn else 1), progress as on_step:
            if not twice:
                memory, fit = fit_images(task.fitting, on_step)
                validation = validate(earlier, task, fit)
            elif in_turn:
                validation = fit_and_validate(on_step)
                memory, fit = fit_images(task.final, on_step)
            else:
                with parallel_fit(fit_and_validate) as second_fit:
                    memory, fit = fit_images(task.final, on_step)
                    validation = second_fit()
            return finish_checkpoint(earlier, task, memory, fit, validation)

    def revise(self, checkpoint: Checkpoint, options: FitOptions) -> Checkpoint:
        """Refit the same classes under other edits, from the statistics alone."""
        model = checkpoint.model
        owned = kept_concepts(model.bottleneck, model.head)
        with limit_threads(len(owned)):
            bottleneck, head = self.fit(checkpoint.memory, model.bottleneck, owned, options)
        return replace(checkpoint, model=replace(model, bottleneck=bottleneck, head=head))

    def fit(
        self,
        memory: ClassMemory,
        frozen: Bottleneck | None,
        owned: dict[str, list[str]],
        options: FitOptions,
        on_step: Callable[[], None] = lambda: None,
        changed: Sequence[int] = (),
    ) -> Fit:
        """Refit the head for all of `memory`'s classes, each on some of the concepts that it has `owned`.

        Where answers bear on a class, their choice takes the place of those. A concept gets a new row if `frozen` lacks
        it, or if the answers or the photos of the `changed` classes have outdated its row, and if a class keeps it.
        """
        from ccbm.cbm.strategies.anchored.solver import ConceptChoice, fit_rows_and_head

        width = memory.means.shape[1]
        frozen = frozen or Bottleneck([], np.empty((0, width), np.float32), np.empty(0, np.float32))
        frozen_count = len(frozen.concepts)
        ownership = apply_edits(owned | options.teaching.owned, options.edits).require_concepts()
        space = whiten(memory)
        anchors = new_anchors(memory, space, frozen, all_concepts(ownership.owned), options)
        if frozen_count and changed:
            outdated = find_outdated(space, frozen, anchors, list(ownership.owned.values()), changed)
            anchors |= word_anchors(memory, space, outdated, options)
        ids = frozen.latest_ids() | {text: index for index, text in enumerate(anchors, start=frozen_count)}
        candidates = [[ids[text] for text in texts] for texts in ownership.owned.values()]
        choice = ConceptChoice(candidates, list(map(len, ownership.required.values())), options.concepts_per_class)
        starts = np.array([anchor.row for anchor in anchors.values()], np.float32).reshape(-1, width)
        if options.descriptions:
            space = replace(space, means=space.place(expected_means(memory, options.describe(owned)[:, 0])))
        solution = fit_rows_and_head(
            space, frozen.rows, starts, choice, self.schedule, options.seed, on_step, options.corrections
        )

        kept = np.arange(frozen_count + len(anchors)) < frozen_count
        kept[solution.ids] = True
        new_rows = space.model_rows(solution.rows[kept[frozen_count:]])
        bases = list(compress([*frozen.all_bases(), *(anchor.basis for anchor in anchors.values())], kept))
        bottleneck = Bottleneck(
            list(compress([*frozen.concepts, *anchors], kept)),
            append_rows(frozen.rows, new_rows),
            np.concatenate([frozen.offsets, -new_rows @ memory.centre]),
            bases=bases if any(basis != "words" for basis in bases) else [],
        )
        # The solver saw the frozen rows at unit variance; their own scale stays, so the weights give way.
        deviations = np.pad(space.deviations(frozen.rows), (0, len(anchors)), constant_values=1)
        weights, marks = (sparse_zeros((len(owned), len(bottleneck.concepts)), dtype) for dtype in (np.float32, bool))
        places = solution.labels, (kept.cumsum() - 1)[solution.ids]
        np.add.at(weights, places, solution.weights / deviations[solution.ids])
        marks[places] = True
        concept_means = bottleneck.rows @ memory.centre + bottleneck.offsets
        biases = solution.biases + np.float32(HEAD_START) * (memory.counts == 0)
        return bottleneck, Head(list(owned), weights, marks, biases, concept_means)


def kept_concepts(bottleneck: Bottleneck, head: Head) -> dict[str, list[str]]:
    """List the concepts that each class kept. It chooses among these from then on, so its reasons stay familiar."""
    return {
        name: [bottleneck.concepts[index] for index in np.flatnonzero(marks)]
        for name, marks in zip(head.classes, head.owned, strict=True)
    }
