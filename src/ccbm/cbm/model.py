"""The trained model: concept rows, and a head that sees nothing but their scores."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.large_arrays import row_blocks
from ccbm.cbm.novelty import Novelty
from ccbm.core.arrays import Floats, Integers, unit_length
from ccbm.onnx_io.contract import Basis


@dataclass(frozen=True)
class Bottleneck:
    """The layer of K concepts. `rows` (K x D) and `offsets` (K) hold each one's scale, so freezing fixes that too.

    `bases` say what each row was fitted to, and are empty while that is the words for all. A concept that was taught
    again has several rows.
    """

    concepts: list[str]
    rows: Floats
    offsets: Floats
    bases: list[Basis] = field(default_factory=list, kw_only=True)

    def basis(self, concept_id: int) -> Basis:
        return self.bases[concept_id] if self.bases else "words"

    def all_bases(self) -> list[Basis]:
        return [self.basis(concept_id) for concept_id in range(len(self.concepts))]

    def latest_ids(self) -> dict[str, int]:
        """Map each concept to its newest row."""
        return {text: concept_id for concept_id, text in enumerate(self.concepts)}

    def scores(self, features: Floats) -> Floats:
        """Score N x D features, as the backbone gives them, on the K concepts."""
        return unit_length(features) @ self.rows.T + self.offsets


@dataclass(frozen=True)
class Head:
    """The last layer, with `logits = (scores - concept_means) @ weights.T + biases` for C classes.

    `owned` (C x K) marks each class's own concepts. `anchored` keeps `weights` at zero elsewhere.
    """

    classes: list[str]
    weights: Floats
    owned: NDArray[np.bool_]
    biases: Floats
    concept_means: Floats

    def logits(self, scores: Floats) -> Floats:
        return (scores - self.concept_means) @ self.weights.T + self.biases


@dataclass(frozen=True)
class ConceptModel:
    """A bottleneck and its head. Probabilities are the softmax of `logits / temperature`."""

    bottleneck: Bottleneck
    head: Head
    temperature: float
    novelty: Novelty

    @cached_property
    def linear(self) -> tuple[Floats, Floats]:
        return join_layers(self.bottleneck, self.head)

    def marking(self, share: float) -> "ConceptModel":
        """Return the model that marks at most about this `share` of known images as unknown."""
        return replace(self, novelty=self.novelty.marking(share))

    def logits(self, features: Floats) -> Floats:
        weights, biases = self.linear
        return unit_length(features) @ weights.T + biases

    def labels(self, features: Floats) -> Integers:
        blocks = row_blocks(len(features), len(self.head.classes))
        return np.concatenate([self.logits(features[block]).argmax(axis=1) for block in blocks])


def join_layers(bottleneck: Bottleneck, head: Head) -> tuple[Floats, Floats]:
    """Return both layers as one over unit features: C x D weights and C biases."""
    products = []
    for block in row_blocks(*head.weights.shape):
        used = head.weights[block].any(axis=0)
        products.append(head.weights[block][:, used] @ bottleneck.rows[used])
    return np.concatenate(products), head.logits(bottleneck.offsets)
