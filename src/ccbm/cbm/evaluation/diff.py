"""What changed from one model to another."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ccbm.cbm.model import Bottleneck, ConceptModel
from ccbm.core.arrays import Floats


@dataclass(frozen=True)
class ClassChange:
    """How one class's concept weights changed.

    Attributes:
        name: The class.
        gained: The concepts that only the later model uses for it, with their weights.
        lost: The concepts that only the earlier model uses for it, with their weights.
        reweighted: The concepts whose weight changed, with the weight before and after.
    """

    name: str
    gained: dict[str, float]
    lost: dict[str, float]
    reweighted: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Difference:
    """What changed from an earlier model to a later one.

    Attributes:
        classes_added: The classes that only the later model has.
        classes_removed: The classes that only the earlier model has.
        concepts_added: The concepts that only the later model has.
        concepts_removed: The concepts that only the earlier model has.
        rows_changed: The concepts that both have, and score differently.
        classes_changed: The classes that both have, and whose weights differ.
        concepts_taught: The concepts that have a new row from answers. Their earlier rows stay.
        concepts_renewed: The known concepts that have a new row from their words alone. Their earlier rows stay.
    """

    classes_added: list[str]
    classes_removed: list[str]
    concepts_added: list[str]
    concepts_removed: list[str]
    rows_changed: list[str]
    classes_changed: list[ClassChange]
    concepts_taught: list[str] = field(default_factory=list, kw_only=True)
    concepts_renewed: list[str] = field(default_factory=list, kw_only=True)


def heaviest_first(weights: Floats) -> list[int]:
    """List the positions of the weights that are not zero, the heaviest first."""
    used = np.flatnonzero(weights)
    order: list[int] = used[np.argsort(-weights[used], kind="stable")].tolist()
    return order


def class_weights(model: ConceptModel) -> dict[str, dict[str, float]]:
    """Give each class's concepts with their weights to four places, heaviest first. Repeats are summed."""
    ids: dict[str, int] = {}
    columns = np.array([ids.setdefault(text, len(ids)) for text in model.bottleneck.concepts], np.intp)
    texts = list(ids)
    rows = (np.bincount(columns, row) for row in model.head.weights)
    return {
        name: {texts[i]: round(float(row[i]), 4) for i in heaviest_first(row.astype(np.float64))}
        for name, row in zip(model.head.classes, rows, strict=True)
    }


def diff_models(before: ConceptModel, after: ConceptModel) -> Difference:
    """Compare two models by their classes, concepts and weights."""
    old = class_weights(before)
    new = class_weights(after)
    old_rows = _rows_by_concept(before.bottleneck)
    new_rows = _rows_by_concept(after.bottleneck)
    added_rows = _count_rows(after.bottleneck) - _count_rows(before.bottleneck)
    return Difference(
        concepts_taught=list(dict.fromkeys(text for text, basis in added_rows if basis != "words")),
        concepts_renewed=[text for text, basis in added_rows if basis == "words" and text in old_rows],
        classes_added=[name for name in new if name not in old],
        classes_removed=[name for name in old if name not in new],
        concepts_added=[text for text in new_rows if text not in old_rows],
        concepts_removed=[text for text in old_rows if text not in new_rows],
        rows_changed=[text for text, row in new_rows.items() if old_rows.get(text, row) != row],
        classes_changed=[
            _diff_class(name, old[name], weights) for name, weights in new.items() if old.get(name, weights) != weights
        ],
    )


def _diff_class(name: str, old: dict[str, float], new: dict[str, float]) -> ClassChange:
    return ClassChange(
        name,
        gained={text: weight for text, weight in new.items() if text not in old},
        lost={text: weight for text, weight in old.items() if text not in new},
        reweighted={text: (old[text], weight) for text, weight in new.items() if old.get(text, weight) != weight},
    )


def _rows_by_concept(bottleneck: Bottleneck) -> dict[str, bytes]:
    """Map each concept to its row. Of a repeated one take the first, which any two models with it share."""
    firsts: dict[str, bytes] = {}
    for text, row, offset in zip(bottleneck.concepts, bottleneck.rows, bottleneck.offsets, strict=True):
        firsts.setdefault(text, row.tobytes() + offset.tobytes())
    return firsts


def _count_rows(bottleneck: Bottleneck) -> Counter[tuple[str, str]]:
    """Count the rows of each concept and basis."""
    return Counter(zip(bottleneck.concepts, bottleneck.all_bases(), strict=True))
