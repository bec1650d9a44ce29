"""The filters, with four of LF-CBM's five; `dedup` is the fifth. Each returns the rejected phrases with reasons."""

from collections.abc import Iterator, Sequence

import numpy as np

from ccbm.conceptbank.evidence import Embed, Evidence
from ccbm.core.arrays import Floats, column_cosines, unit_length
from ccbm.core.names import has_words, phrase_key, plain_name

_ENCODER_SHARE = 0.75
_PHRASES_AT_ONCE = 2048
_TOP_ACTIVATIONS = 5
_MIN_IMAGES_TO_PROJECT = 10
_RIDGE = 0.25  # Of the mean eigenvalue.


class Closeness:
    """LF-CBM's blend: 3/4 of the encoder's text cosine and 1/4 of the sentence model's.

    Unrelated phrases have a cosine of 0.7 in SigLIP and 0.2 in a sentence model, so each cosine is
    first rescaled: the median over pairs of `reference` phrases becomes 0, and 1 stays 1.
    The closeness of two phrases is the inner product of their `vectors`, minus `offset`.
    """

    def __init__(self, embed_text: Embed, embed_sentence: Embed, reference: Sequence[str]) -> None:
        self._scaled_embedders: list[tuple[Embed, float]] = []
        self.offset = 0.0
        self._width = 0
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


def reject_unreadable(phrases: list[str], evidence: Evidence) -> dict[str, str]:
    """Reject a phrase whose score could not follow its words."""
    rejected = dict.fromkeys(evidence.cut_short(phrases), "too long for the encoder")
    return rejected | {phrase: "has no words" for phrase in phrases if not has_words(phrase)}


def reject_too_long(phrases: list[str], max_length: int) -> dict[str, str]:
    return {
        phrase: f"{len(phrase)} characters long (limit {max_length})" for phrase in phrases if len(phrase) > max_length
    }


def reject_class_names(phrases: list[str], classes: list[str], closeness: Closeness, cutoff: float) -> dict[str, str]:
    """Reject a phrase that is a class's name or close to one, since a reason that restates a label explains nothing."""
    names_by_key = {phrase_key(form): name for name in classes for form in (name, plain_name(name))}
    rejected = {}
    for phrase, row in zip(phrases, closeness.between(phrases, [*map(plain_name, classes)]), strict=True):
        key = phrase_key(phrase)
        forms = (key, f"{key}s", f"{key}es", key.removesuffix("s"), key.removesuffix("es"))
        matches = [names_by_key[form] for form in forms if form in names_by_key]
        if matches:
            rejected[phrase] = f"is the class name {matches[0]!r}"
        elif row.max() > cutoff:
            rejected[phrase] = f"close to the class name {classes[row.argmax()]!r} ({row.max():.2f} > {cutoff})"
    return rejected


def reject_unseen(phrases: list[str], activations: Floats, reference: Floats, quantile: float) -> dict[str, str]:
    """Reject a phrase whose five strongest activations are weak for this encoder and these images.

    `activations` is N x K. The cut-off is the given quantile of the same measure over `reference`
    (N x R), the activations of phrases picked without regard to the images. 0 rejects nothing.
    """
    if quantile == 0:
        return {}
    cutoff = np.quantile(_mean_top_activation(reference), quantile)
    return {
        phrase: f"not seen in the images (strongest activations {strength:.3f} <= {cutoff:.3f})"
        for phrase, strength in zip(phrases, _mean_top_activation(activations), strict=True)
        if strength <= cutoff
    }


def _mean_top_activation(activations: Floats) -> Floats:
    count = min(_TOP_ACTIVATIONS, len(activations))
    means: Floats = np.partition(activations, -count, axis=0)[-count:].mean(axis=0)
    return means


def reject_unprojectable(
    phrases: list[str], activations: Floats, features: Floats, min_projection: float
) -> dict[str, str]:
    """Reject a phrase whose activations (N x K) the backbone's features (N x D) cannot predict.

    The measure is LF-CBM's cosine of centred, cubed scores. Each image's score comes from a ridge fit
    that leaves it out, which on small tasks is far steadier than one validation split.
    """
    if len(features) < _MIN_IMAGES_TO_PROJECT:
        return {}
    inputs = unit_length(features).astype(np.float64)
    inputs -= inputs.mean(axis=0)
    targets = activations - activations.mean(axis=0)
    gram = inputs.T @ inputs
    ridge = _RIDGE * np.trace(gram) / min(inputs.shape) + 1e-9
    solved = inputs @ np.linalg.inv(gram + ridge * np.eye(len(gram)))
    leverage = (solved * inputs).sum(axis=1, keepdims=True) + 1 / len(inputs)
    left_out = targets - (targets - solved @ (inputs.T @ targets)) / (1 - leverage)
    fits = column_cosines((left_out - left_out.mean(axis=0)) ** 3, targets**3)
    return {
        phrase: f"the backbone cannot learn it (fit {fit:.2f} <= {min_projection})"
        for phrase, fit in zip(phrases, fits, strict=True)
        if fit <= min_projection
    }
