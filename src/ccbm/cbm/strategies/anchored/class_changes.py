"""Rename, merge, retire or restore classes, from the statistics alone."""

from collections.abc import Sequence
from dataclasses import replace

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.memory import regroup_classes, restore_class
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.novelty import build_novelty
from ccbm.cbm.strategies.anchored.parallel_fit import limit_threads
from ccbm.cbm.strategies.anchored.uses import kept_concepts
from ccbm.cbm.strategies.base import Strategy
from ccbm.cbm.training_task import FitOptions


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
