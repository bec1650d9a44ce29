"""Name the classes that a model still confuses, and those that only unnamed evidence tells apart."""

from dataclasses import dataclass

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.confusions import Confusion, find_confusions, find_unnamed_pairs
from ccbm.cbm.statistics import FEW_PHOTOS
from ccbm.cbm.training_task import EmbeddedImages

_MOST_PAIRS = 10


@dataclass(frozen=True)
class LookAlikes:
    """Two `classes`, of whose held-out `images` so many `mistakes` were taken for the other."""

    classes: list[str]
    mistakes: int
    images: int
    advice: list[str]


@dataclass(frozen=True)
class UnnamedPair:
    """Two `classes`. For about this `share` of their images, in percent, only unnamed evidence picks the right one."""

    classes: list[str]
    share: float


def name_look_alikes(checkpoint: Checkpoint, held_out: EmbeddedImages) -> list[LookAlikes]:
    """List the pairs that a model confuses most."""
    classes = checkpoint.model.head.classes
    return [
        LookAlikes([classes[label] for label in pair.labels], pair.mistakes, pair.images, [_advise(checkpoint, pair)])
        for pair in find_confusions(checkpoint.model, held_out)[:_MOST_PAIRS]
    ]


def name_unnamed_pairs(checkpoint: Checkpoint) -> list[UnnamedPair]:
    classes = checkpoint.model.head.classes
    return [
        UnnamedPair([classes[label] for label in pair.labels], 100 * pair.mistakes / pair.images)
        for pair in find_unnamed_pairs(checkpoint)
    ]


def _advise(checkpoint: Checkpoint, confusion: Confusion) -> str:
    classes, counts = checkpoint.model.head.classes, checkpoint.memory.counts
    if few := [f"{classes[n]} ({counts[n]} so far)" for n in confusion.labels if counts[n] < FEW_PHOTOS]:
        return f"Add photos of {' and '.join(few)}."
    if checkpoint.model.unnamed is None:
        return "This model decides by concepts alone, and needs one that only one of them shows."
    return (
        "Look for wrong labels (cc labels check), add photos like those that fail (cc labels next DATA), or merge them."
    )
