"""What a report's page shows of one image: the evidence for its label, against it, and beyond its rival."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ccbm.core.arrays import Floats, Integers
from ccbm.onnx_io.contract import UNNAMED_OUTPUT, Metadata
from ccbm.serve.model import Outputs
from ccbm.serve.reasoning import LEAST_EVIDENCE

# As in reasons.js, which sorts the terms again.
_MOST_AGAINST = 3
_MOST_AHEAD = 2
_MOST_BEHIND = 2


@dataclass(frozen=True)
class Evidence:
    """One image's terms, with one entry in each array for each concept in `ids`: those of the label and of its `rival`.

    The rival is the true class if the label is `wrong`, else the runner-up, or None in a model of one class.
    `distances` are the scores' from their means, `values` add to the label's logit, and `leads` to its lead.
    `reasons` are the positions of the largest positive values, and `shown` those of all the terms that the page shows.
    `unnamed_lead` is the label's unnamed evidence less the rival's.
    """

    label: int
    rival: int | None
    wrong: bool
    ids: Integers
    distances: Floats
    values: Floats
    leads: Floats
    reasons: list[int]
    shown: list[int]
    unnamed_lead: float


class Weigher:
    """Turns the graph's outputs into `Evidence`, with `top` reasons at most."""

    def __init__(self, metadata: Metadata, top: int) -> None:
        self._head, self._top, self._means = metadata.head, top, np.array(metadata.head.concept_means)
        self._has_rivals = len(metadata.active()) > 1
        self._weights = lru_cache(4096)(self._pair_weights)

    def _pair_weights(self, label: int, rival: int) -> tuple[Integers, Floats, Floats]:
        """Return the concepts that either class uses, the label's weights for them, and those less the rival's."""
        weights = np.zeros((2, len(self._means)))
        for row, class_id in zip(weights, (label, rival), strict=True):
            row[self._head.concept_ids[class_id]] = self._head.weights[class_id]
        ids = np.flatnonzero(weights.any(axis=0))
        return ids, weights[0, ids], weights[0, ids] - weights[1, ids]

    def weigh(self, outputs: Outputs, truth: int | None) -> Evidence:
        """Weigh one image. `truth` is its class, if the model knows that."""
        label, *others = np.argsort(-outputs["logits"], kind="stable")[:2].tolist()
        wrong = truth not in (None, label)
        rival = truth if wrong else others[0] if self._has_rivals else None
        ids, weights, differences = self._weights(label, label if rival is None else rival)
        distances = outputs["concept_scores"][ids] - self._means[ids]
        values, leads = weights * distances, differences * distances
        reasons = _largest(values, self._top)
        own, further = [*reasons, *_largest(-values, _MOST_AGAINST)], leads.copy()
        further[own] = 0
        shown = [*own, *_largest(further, _MOST_AHEAD), *_largest(-further, _MOST_BEHIND)]
        unnamed_lead = 0.0 if rival is None else float(outputs[UNNAMED_OUTPUT][label] - outputs[UNNAMED_OUTPUT][rival])
        return Evidence(label, rival, wrong, ids, distances, values, leads, reasons, shown, unnamed_lead)


def _largest(values: Floats, count: int) -> list[int]:
    """Return the positions of the `count` largest values, without those that would be shown as 0.00 or less."""
    return [at for at in np.argsort(-values, kind="stable")[:count].tolist() if values[at] > LEAST_EVIDENCE]


def pack_term(concept_id: int, distance: float, value: float, lead: float) -> list[int]:
    """A term as report.js reads it: in hundredths, and with the id's complement if the score is below its mean."""
    return [int(~concept_id if distance < 0 else concept_id), round(100 * value), round(100 * lead)]
