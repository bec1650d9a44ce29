"""How alike two phrases are, on a scale that does not depend on the encoder."""

from collections.abc import Sequence

import numpy as np

from ccbm.conceptbank.evidence import Embed
from ccbm.core.arrays import Floats

_ENCODER_SHARE = 0.75


class Closeness:
    """LF-CBM's blend: 3/4 of the encoder's text cosine and 1/4 of the sentence model's.

    Unrelated phrases have a cosine of 0.7 in SigLIP and 0.2 in a sentence model, so each cosine is
    first rescaled: the median over pairs of `reference` phrases becomes 0, and 1 stays 1.
    The closeness of two phrases is the inner product of their `vectors`, minus `offset`.
    """

    def __init__(self, embed_text: Embed, embed_sentence: Embed, reference: Sequence[str]) -> None:
        self._scaled_embedders: list[tuple[Embed, float]] = []
        self.offset = 0.0
        for embed, share in ((embed_text, _ENCODER_SHARE), (embed_sentence, 1 - _ENCODER_SHARE)):
            vectors = embed(reference)
            median_cosine = float(np.median((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]))
            weight = share / max(1 - median_cosine, 1e-6)
            self._scaled_embedders.append((embed, weight**0.5))
            self.offset += weight * median_cosine

    def vectors(self, phrases: Sequence[str]) -> Floats:
        return np.hstack([embed(phrases) * scale for embed, scale in self._scaled_embedders])

    def between(self, first: Sequence[str], second: Sequence[str]) -> Floats:
        return self.vectors(first) @ self.vectors(second).T - self.offset
