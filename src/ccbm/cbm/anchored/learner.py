"""The default learner: statistics in place of images, rows that are only their words, and a declared rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ccbm.cbm.anchored.parallel_fit import limit_threads, parallel_fit
from ccbm.cbm.anchored.rows import add_rows, choose_uses, kept_concepts
from ccbm.cbm.anchored.whitening import whiten
from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.model import Bottleneck, Classifier, ConceptModel, Head
from ccbm.cbm.novelty import build_novelty
from ccbm.cbm.priors import HEAD_START, expected_means, predict_missing_means
from ccbm.cbm.statistics import ClassMemory, regroup_classes, restore_class, update_memory
from ccbm.cbm.strategy import Strategy, Validation, finish_checkpoint, validate
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, Owned, TrainingTask, ValidationResult, as_words
from ccbm.core.arrays import sparse_zeros
from ccbm.core.progress import OnProgress, silent, track_progress

# At once. With more, one fit keeps the cores busy, and the second can use the memory that the first has left.
_MOST_CLASSES_FOR_TWO_FITS = 500


@dataclass(frozen=True)
class Anchored(Strategy):
    refits_from_statistics = True
    changes_classes = True
    learns_from_answers = True
    learns_from_few = True

    named_steps: int = 36
    unnamed_steps: int = 18

    def learn(
        self, earlier: Checkpoint | None, task: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        """Learn from `task.final`, and beside it once more without the validation images, to calibrate on them."""
        old_memory, frozen = (earlier.memory, earlier.model.bottleneck) if earlier else (None, None)
        owned = (kept_concepts(earlier.model) if earlier else {}) | as_words(task.owned)

        def fit_images(images: EmbeddedImages, on_step: Callable[[], None]) -> tuple[ClassMemory, Classifier]:
            memory = update_memory(old_memory, images, len(task.owned), task.known_labels)
            if not memory.counts.all():
                memory = predict_missing_means(memory, task.options.describe(owned))
            return memory, self.fit(memory, frozen, owned, task.options, on_step)

        def fit_and_validate(on_step: Callable[[], None]) -> Validation:
            return validate(earlier, task, fit_images(task.fitting, on_step)[1])

        twice = len(task.final) != len(task.fitting)
        in_turn = twice and len(owned) > _MOST_CLASSES_FOR_TWO_FITS
        steps = self.named_steps + task.options.unnamed * self.unnamed_steps
        progress = track_progress(on_progress, "Learning", (2 if in_turn else 1) * steps, "steps")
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
        with limit_threads(len(model.head.classes)):
            fit = self.fit(checkpoint.memory, model.bottleneck, kept_concepts(model), options)
        return replace(checkpoint, model=ConceptModel.of(fit, model.temperature, model.novelty))

    def fit(
        self,
        memory: ClassMemory,
        frozen: Bottleneck | None,
        owned: Owned,
        options: FitOptions,
        on_step: Callable[[], None] = lambda: None,
    ) -> Classifier:
        """Refit all of `memory`'s classes, each on some of the concepts that it has `owned` or that answers give it.

        A concept gets a new row if `frozen` has none that will do, and if a class keeps it.
        """
        from ccbm.cbm.anchored.solver import Candidates, Solver

        frozen = frozen or Bottleneck.empty(memory.means.shape[1])
        total, pooled = whiten(memory)
        uses = choose_uses(owned, options, were_covered=frozen.first_pure is not None)
        bottleneck, ids = add_rows(frozen, uses.uses, memory, total, options)
        # The solver sees every score at unit variance. An old row's own scale stays, so its weight gives way.
        used, places = np.unique(ids, return_inverse=True)
        deviations = total.deviations(bottleneck.rows[used])
        rows = bottleneck.rows[used] @ pooled.root.T / deviations[:, None]

        solver, corrections = Solver(memory, pooled, on_step), options.corrections
        candidates, most = Candidates(uses.labels, places, uses.required), options.concepts_per_class
        named = solver.fit_named(rows, candidates, most, self.named_steps, None if options.unnamed else corrections)
        unnamed = None
        if options.unnamed:
            means = expected_means(memory, options.describe(owned)) if options.descriptions else memory.means
            unnamed = solver.fit_unnamed(named.layer, means, self.unnamed_steps, corrections)
            unnamed = replace(unnamed, biases=unnamed.biases + np.float32(HEAD_START) * (memory.counts == 0))

        stays = np.arange(len(bottleneck.concepts)) < len(frozen.concepts)
        stays[used[named.kept.ids]] = True
        bottleneck, cells = bottleneck.only(stays), (named.kept.labels, (stays.cumsum() - 1)[used[named.kept.ids]])
        weights, marks = (sparse_zeros((len(owned), len(bottleneck.concepts)), dtype) for dtype in (np.float32, bool))
        weights[cells], marks[cells] = named.weights / deviations[named.kept.ids], True
        head = Head(
            list(owned), weights, marks, named.layer.biases, bottleneck.rows @ memory.centre + bottleneck.offsets
        )
        return Classifier(bottleneck, head, unnamed=unnamed)


def rename_classes(checkpoint: Checkpoint, catalogue: Catalogue) -> Checkpoint:
    model = checkpoint.model
    return replace(checkpoint, model=replace(model, head=replace(model.head, classes=catalogue.classes)))


def refit_classes(
    strategy: Strategy,
    checkpoint: Checkpoint,
    catalogue: Catalogue,
    restored: Sequence[tuple[Checkpoint, int]],
    options: FitOptions,
) -> Checkpoint:
    """Refit a model for the classes of `catalogue`. `restored` has, for each class to restore, a model and its label.

    A merged class chooses among the concepts of its parts. Every row stays.
    """
    model, memory = checkpoint.model, checkpoint.memory
    before = list(kept_concepts(model).items())
    for source, label in restored:
        memory = restore_class(memory, source.memory, label)
        before.append(list(kept_concepts(source.model).items())[label])
    groups: list[list[int]] = [[] for _ in catalogue.active]
    for row, label in enumerate(catalogue.labels([name for name, _ in before])):
        if label >= 0:
            groups[label].append(row)
    owned = {
        name: {text: basis for row in group for text, basis in before[row][1].items()}
        for name, group in zip(catalogue.classes, groups, strict=True)
    }
    memory = regroup_classes(memory, groups)
    with limit_threads(len(owned)):
        fit = strategy.fit(memory, model.bottleneck, owned, options)
    novelty = build_novelty(memory, model.novelty.held_out)
    return Checkpoint(ConceptModel.of(fit, model.temperature, novelty), memory, checkpoint.calibration)
