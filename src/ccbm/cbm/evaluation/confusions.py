"""Which classes a model mistakes for each other, and which its concepts cannot tell apart."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.evaluation.estimates import SampledLogits, class_gaussians
from ccbm.cbm.model import Classifier
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Integers

_FEWEST_MISTAKES = 2
_LEAST_SHARE = 0.1  # Of the two classes' images.
_SAMPLES = 100


class Confusion(NamedTuple):
    """Two labels, whose `images` include so many `mistakes` of one for the other."""

    labels: tuple[int, int]
    mistakes: int
    images: int


def find_confusions(model: Classifier, images: EmbeddedImages) -> list[Confusion]:
    """List the pairs that are often confused among held-out `images`, the one with most mistakes first."""
    return _frequent_pairs(images.labels, model.labels(images.features))


def find_unnamed_pairs(checkpoint: Checkpoint) -> list[Confusion]:
    """List the pairs that the concepts alone often confuse where the whole model is right, the worst first.

    The images are samples of the classes' statistics. So this outlasts a purge, and no held-out image steers teaching.
    """
    model, labels = checkpoint.model, np.arange(len(checkpoint.model.head.classes))
    if model.unnamed is None:
        return []
    gaussians = class_gaussians(checkpoint.memory)
    layers = (SampledLogits(gaussians, layer, _SAMPLES) for layer in (model.linear, model.named))
    whole, named = (
        np.concatenate([np.add(*s.of_class(label)).argmax(axis=1) for label in labels.tolist()]) for s in layers
    )
    truths = labels.repeat(_SAMPLES)
    return _frequent_pairs(truths, np.where(whole == truths, named, truths))


def _frequent_pairs(truths: Integers, answers: Integers) -> list[Confusion]:
    sizes, wrong = Counter(truths.tolist()), truths != answers
    pairs = Counter(
        (min(pair), max(pair)) for pair in zip(truths[wrong].tolist(), answers[wrong].tolist(), strict=True)
    )
    confusions = (Confusion(pair, count, sizes[pair[0]] + sizes[pair[1]]) for pair, count in pairs.most_common())
    return [c for c in confusions if c.mistakes >= max(_FEWEST_MISTAKES, _LEAST_SHARE * c.images)]
