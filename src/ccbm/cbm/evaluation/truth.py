"""Judge a model's reasons by answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ccbm.cbm.evaluation.metrics import percent
from ccbm.cbm.model import ConceptModel
from ccbm.core.arrays import Floats

JUDGED_REASONS = 3
# From an image's position and a concept to the answer, if any, and whether the model was taught that answer.
Judge = Callable[[int, str], tuple[bool, bool] | None]


@dataclass(frozen=True)
class Truth:
    """What answers say of each image's top three reasons, in percent of all those reasons.

    The `judged` have an answer, and are `true` or `false` by it. The model was `taught` that very answer for some.
    `untaught_true` is the share of true ones among the other judged reasons, if there are any. An image has
    `per_image` such reasons on average, since a class may have fewer than three.
    """

    true: float
    false: float
    judged: float
    taught: float
    untaught_true: float | None
    per_image: float


def judge_reasons(model: ConceptModel, features: Floats, judge: Judge) -> Truth:
    """Judge the reasons that the model gives for its labels of N x D features, wrong labels included."""
    head, concepts = model.head, model.bottleneck.concepts
    scores = model.bottleneck.scores(features)
    labels, distances = model.labels(features), scores - head.concept_means
    count, true, taught = 0, [], []
    for image, label in enumerate(labels):
        used = np.flatnonzero(head.weights[label])
        weights, offsets = head.weights[label, used], distances[image, used]
        for rank in np.argsort(-weights * offsets, kind="stable")[:JUDGED_REASONS]:
            count += 1
            if verdict := judge(image, concepts[used[rank]]):
                is_negated = bool(weights[rank] < 0 and offsets[rank] < 0)  # It reads "NOT ...".
                true.append(verdict[0] != is_negated)
                taught.append(verdict[1])
    untaught = [is_true for is_true, was_taught in zip(true, taught, strict=True) if not was_taught]
    shares = (100 * part / max(count, 1) for part in (sum(true), len(true) - sum(true), len(true), sum(taught)))
    true_share, false_share, judged_share, taught_share = shares
    untaught_true = percent(sum(untaught), len(untaught))
    return Truth(true_share, false_share, judged_share, taught_share, untaught_true, count / len(labels))
