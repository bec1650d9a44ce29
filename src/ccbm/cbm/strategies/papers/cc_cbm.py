"""CC-CBM (section 4 of the Concept Controller paper), its ablations, and its combinations with replay."""

from dataclasses import dataclass

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.memory import update_memory
from ccbm.cbm.strategies.papers.base import PaperStrategy, inherit_layers
from ccbm.cbm.strategies.papers.elastic_net import Penalty
from ccbm.cbm.strategies.papers.lf_cbm import fit_concept_rows, fit_sparse_head
from ccbm.cbm.training_task import EmbeddedImages, TrainingTask, ValidationResult
from ccbm.core.progress import OnProgress, silent
from ccbm.replay.exemplars import add_exemplars, balanced_sample
from ccbm.settings import Settings


@dataclass(frozen=True)
class CcCbm(PaperStrategy):
    """`freeze` keeps old rows as they are (step 2), and `pull` holds the head near the last one (equation 4).

    `replay` names one of `replay.methods.METHODS`, and needs a dense head.
    """

    settings: Settings
    freeze: bool = True
    pull: bool = True
    sparse: bool = False
    replay: str | None = None

    def learn(
        self, earlier: Checkpoint | None, lesson: TrainingTask, on_progress: OnProgress = silent
    ) -> tuple[Checkpoint, ValidationResult]:
        from ccbm.cbm.strategies.papers.dense_head import fit_dense_head

        before = inherit_layers(earlier, lesson)
        old, rules, settings = len(before.concepts), lesson.rules, self.settings
        frozen, parts = old if self.freeze else 0, (lesson.fitting, lesson.validation)
        layers = fit_concept_rows(before.grown(lesson.owned), old, frozen, parts, rules, settings, on_progress)

        images = EmbeddedImages(lesson.fitting.features, len(before.biases) + lesson.fitting.labels)
        pull = settings.cc_cbm.pull if self.pull and earlier else 0.0
        exemplars = earlier.exemplars if earlier else None
        if self.sparse:
            layers = fit_sparse_head(
                layers, images, Penalty(settings.cc_cbm.sparsity, pull=pull), settings, on_progress
            )
        else:
            layers = fit_dense_head(layers, images, pull, self.replay, exemplars, settings, rules.seed, on_progress)
        if self.replay:
            rows = balanced_sample(images.labels, settings.replay.examples_per_task, rules.seed)
            logits = layers.scores(images.features[rows]) @ layers.weights.T + layers.biases
            exemplars = add_exemplars(exemplars, images.features[rows], images.labels[rows], logits)
        memory = update_memory(earlier.memory if earlier else None, lesson.final, len(lesson.owned))
        return self.conclude(earlier, lesson, layers, memory, exemplars)
