"""Exports of the `trained` project in which it is known what the concepts say, whatever its learner chose."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from ccbm.cbm.model import Bottleneck, Head, Linear
from ccbm.store.store import Store

NAMELESS = "lake"


def strict(checkpoint):
    """Each class has two concepts that point at its mean, and nothing else decides."""
    model, memory = checkpoint.model, checkpoint.memory
    classes, distances = model.head.classes, memory.means - memory.centre
    rows = np.repeat(2 * np.linalg.pinv(distances.T, rcond=1e-4), 2, axis=0).astype(np.float32)
    phrases = [f"{part} of {name}" for name in classes for part in ("hue", "glow")]
    weights = np.kron(np.eye(len(classes)), [2, 1]).astype(np.float32)
    head = Head(classes, weights, weights > 0, np.zeros(len(classes), np.float32), np.zeros(len(rows), np.float32))
    bottleneck = Bottleneck(phrases, rows, -rows @ memory.centre)
    return replace(model, bottleneck=bottleneck, head=head, unnamed=None, temperature=1.0)


def partly_named(checkpoint):
    """The concepts carry half of each logit, and nothing of `NAMELESS`, which they never give."""
    whole = strict(checkpoint)
    is_named = np.array(whole.head.classes) != NAMELESS
    weights = whole.head.weights * is_named[:, None] / 2
    head = replace(whole.head, weights=weights, owned=weights > 0, biases=np.where(is_named, 0, -2).astype(np.float32))
    return _with_the_rest_unnamed(replace(whole, head=head), whole)


def without_concepts(checkpoint):
    whole = strict(checkpoint)
    none, weights = whole.bottleneck.offsets[:0], whole.head.weights[:, :0]
    head = replace(whole.head, weights=weights, owned=weights > 0, concept_means=none)
    bottleneck = Bottleneck([], whole.bottleneck.rows[:0], none)
    return _with_the_rest_unnamed(replace(whole, bottleneck=bottleneck, head=head), whole)


def _with_the_rest_unnamed(part, whole):
    rest = Linear(whole.named.weights - part.named.weights, whole.named.biases - part.named.biases)
    return replace(part, unnamed=rest)


@contextmanager
def models_as(change):
    """Give every checkpoint that is read meanwhile the model that `change` makes of it."""
    stored = Store.checkpoint

    def changed(*arguments):
        checkpoint = stored(*arguments)
        return replace(checkpoint, model=change(checkpoint))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "checkpoint", changed)
        yield


def export_as(project, change, path, task=None, **options):
    with models_as(change):
        return project.export(path, task, **options)
