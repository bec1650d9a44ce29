"""Label-free CBM (Oikarinen et al. 2023), whose concept layer CC-CBM grows."""

from dataclasses import dataclass, replace

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.layers import Layers
from ccbm.cbm.memory import update_memory
from ccbm.cbm.strategies.papers.base import PaperStrategy, inherit_layers
from ccbm.cbm.strategies.papers.elastic_net import Penalty, solve
from ccbm.cbm.training_task import EmbeddedImages, FitOptions, TrainingTask, ValidationResult, concatenate_images
from ccbm.core.arrays import unit_length
from ccbm.core.progress import OnProgress, silent, track_progress
from ccbm.settings import Settings


@dataclass(frozen=True)
class LfCbm(PaperStrategy):
    """Fits every row and the head again at each task, on the images of all tasks so far."""

    settings: Settings

    def learn(
        self, earlier: Checkpoint | None, lesson: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        lessons = [*lesson.history(), lesson]
        sizes = [len(part.owned) for part in lessons]
        fitting = concatenate_images([part.fitting for part in lessons], sizes)
        validation = concatenate_images([part.validation for part in lessons], sizes)
        before = inherit_layers(earlier, lesson)
        layers, parts = before.grown(lesson.owned, repeats=False), (fitting, validation)
        layers = fit_concept_rows(layers, len(before.concepts), 0, parts, lesson.rules, self.settings, on_progress)
        penalty = Penalty(self.settings.cc_cbm.lf_cbm_sparsity)
        layers = fit_sparse_head(layers, fitting, penalty, self.settings, on_progress)
        memory = update_memory(earlier.memory if earlier else None, lesson.final, len(lesson.owned))
        return self.conclude(earlier, lesson, layers, memory)


def fit_concept_rows(
    layers: Layers,
    old: int,
    frozen: int,
    images: tuple[EmbeddedImages, EmbeddedImages],
    rules: FitOptions,
    settings: Settings,
    on_progress: OnProgress,
) -> Layers:
    """Fit all rows but the first `frozen`, and standardise their scores on the fitting `images`.

    The first `old` rows exist and stay. A later one is dropped if it fits its words badly, unless it is a class's best.
    """
    fitting, validation = images
    rows = np.stack([rules.texts[text] for text in layers.concepts[frozen:]])
    fits = np.ones(len(layers.concepts))
    if fitting.embeddings is not None:  # Otherwise the text embedding is the exact optimum.
        from ccbm.cbm.strategies.papers.cubed_cosine import fit_projection

        steps = settings.cc_cbm.projection_steps
        with track_progress(on_progress, "Fitting concepts", steps, "steps") as on_step:
            rows, fits[frozen:] = fit_projection(
                fitting, validation, rows, layers.rows[frozen:old], steps, rules.seed, on_step
            )
    scores = unit_length(fitting.features) @ rows.T
    spread = scores.std(axis=0)
    spread[spread < 1e-6] = 1  # One image, or copies of one.
    fitted = replace(
        layers,
        rows=np.concatenate([layers.rows[:frozen], rows / spread[:, None]]),
        offsets=np.concatenate([layers.offsets[:frozen], -scores.mean(axis=0) / spread]),
    )
    kept = (fits > settings.concepts.min_projection) | (np.arange(len(fits)) < old)
    kept[np.where(layers.owned, fits, -np.inf).argmax(axis=1)] = True
    return fitted.keeping(kept)


def fit_sparse_head(
    layers: Layers, images: EmbeddedImages, penalty: Penalty, settings: Settings, on_progress: OnProgress
) -> Layers:
    """The head at the optimum of the elastic net. `images` are labelled among all classes."""
    most, start = settings.cc_cbm.solver_iterations, (layers.weights, layers.biases)
    with track_progress(on_progress, "Solving the elastic net", most, "iterations") as on_iteration:
        found = solve(
            layers.scores(images.features),
            images.labels,
            start,
            penalty,
            most_iterations=most,
            on_iteration=on_iteration,
        )
    return replace(layers, weights=found.weights, biases=found.biases)
