"""The filters, with four of LF-CBM's five; `dedup` is the fifth. Each returns the rejected phrases with reasons."""

import numpy as np

from ccbm.conceptbank.closeness import Closeness
from ccbm.conceptbank.evidence import Evidence
from ccbm.core.arrays import Floats, column_cosines, unit_length
from ccbm.core.names import has_words, phrase_key, plain_name

_TOP_ACTIVATIONS = 5
_MIN_IMAGES_TO_PROJECT = 10
_RIDGE = 0.25  # Of the mean eigenvalue.


def reject_unreadable(phrases: list[str], evidence: Evidence) -> dict[str, str]:
    """Reject a phrase whose score could not follow its words."""
    wordless = [phrase for phrase in phrases if not has_words(phrase)]
    return dict.fromkeys(evidence.cut_short(phrases), "too long for the encoder") | dict.fromkeys(
        wordless, "has no words"
    )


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
        if matches := [names_by_key[form] for form in forms if form in names_by_key]:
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
