"""Rename, merge, retire or restore classes, from the statistics alone."""

from collections.abc import Sequence
from dataclasses import replace

from ccbm.cbm.catalogue import Catalogue
from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.lesson import Rules
from ccbm.cbm.memory import regrouped, restored
from ccbm.cbm.model import ConceptModel
from ccbm.cbm.novelty import novelty_of
from ccbm.cbm.strategies.anchored import Anchored, own_concepts


def renamed(checkpoint: Checkpoint, catalogue: Catalogue) -> Checkpoint:
    model = checkpoint.model
    return replace(checkpoint, model=replace(model, head=replace(model.head, classes=catalogue.classes)))


def refitted(
    checkpoint: Checkpoint, catalogue: Catalogue, returning: Sequence[tuple[Checkpoint, int]], rules: Rules
) -> Checkpoint:
    """The model for the classes of `catalogue`. Each of `returning` is a model that had a class, and its label there.

    A merged class chooses among the concepts of its parts. Every row stays.
    """
    model, memory = checkpoint.model, checkpoint.memory
    before = list(own_concepts(model.bottleneck, model.head).items())
    for source, label in returning:
        memory = restored(memory, source.memory, label)
        before.append(list(own_concepts(source.model.bottleneck, source.model.head).items())[label])
    groups: list[list[int]] = [[] for _ in catalogue.active]
    for row, label in enumerate(catalogue.labels([name for name, _ in before])):
        if label >= 0:
            groups[label].append(row)
    owned = {
        name: list(dict.fromkeys(text for row in group for text in before[row][1]))
        for name, group in zip(catalogue.classes, groups, strict=True)
    }
    memory = regrouped(memory, groups)
    fit = Anchored().fit(memory, model.bottleneck, owned, rules)
    novelty = novelty_of(memory, model.novelty.held_out)
    return Checkpoint(ConceptModel(*fit, model.temperature, novelty), memory, checkpoint.calibration)
