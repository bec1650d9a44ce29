"""How alike two phrases are, on a scale that does not depend on the encoder."""

from collections.abc import Iterator, Sequence

import numpy as np

from ccbm.conceptbank.evidence import Embed
from ccbm.core.arrays import Floats

_ENCODER_SHARE = 0.75
_PHRASES_AT_ONCE = 2048


class Closeness:
    """LF-CBM's blend: 3/4 of the encoder's text cosine and 1/4 of the sentence model's.

    Unrelated phrases have a cosine of 0.7 in SigLIP and 0.2 in a sentence model, so each cosine is
    first rescaled: the median over pairs of `reference` phrases becomes 0, and 1 stays 1.
    The closeness of two phrases is the inner product of their `vectors`, minus `offset`.
    """

    def __init__(self, embed_text: Embed, embed_sentence: Embed, reference: Sequence[str]) -> None:
        self._scaled_embedders: list[tuple[Embed, float]] = []
        self.offset, self._width = 0.0, 0
        for embed, share in ((embed_text, _ENCODER_SHARE), (embed_sentence, 1 - _ENCODER_SHARE)):
            vectors = embed(reference)
            median_cosine = float(np.median((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]))
            weight = share / max(1 - median_cosine, 1e-6)
            self._scaled_embedders.append((embed, weight**0.5))
            self.offset += weight * median_cosine
            self._width += vectors.shape[1]

    def vectors(self, phrases: Sequence[str]) -> Floats:
        vectors = np.empty((len(phrases), self._width), np.float32)
        for block in phrase_blocks(phrases):
            vectors[block] = np.hstack([embed(phrases[block]) * scale for embed, scale in self._scaled_embedders])
        return vectors

    def between(self, first: Sequence[str], second: Sequence[str]) -> Iterator[Floats]:
        """Yield each of the `first` phrases' closeness to all the `second`."""
        columns = self.vectors(second).T
        for block in phrase_blocks(first):
            yield from self.vectors(first[block]) @ columns - self.offset


def phrase_blocks(phrases: Sequence[str]) -> Iterator[slice]:
    """Cut phrases into blocks, so that what is computed for each need not fit into memory for all."""
    return (slice(start, start + _PHRASES_AT_ONCE) for start in range(0, len(phrases), _PHRASES_AT_ONCE))
