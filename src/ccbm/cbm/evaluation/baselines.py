"""What a model is measured against: a black box, and the same learner on words that mean nothing."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ccbm.cbm.memory import ClassMemory, matrix_power
from ccbm.cbm.model import Bottleneck, Head
from ccbm.cbm.strategies.anchored.strategy import Anchored, kept_concepts
from ccbm.cbm.training_task import EmbeddedImages, FitOptions
from ccbm.core.arrays import Floats, Integers, unit_length

_STRENGTHS = (0.003, 0.03, 0.3, 3.0)  # scikit-learn's C, for features of unit variance.
_SAMPLES_PER_CLASS = 200


def linear_probe(fitting: EmbeddedImages, validation: EmbeddedImages, features: Floats) -> Integers:
    """The labels that logistic regression gives `features`, after learning all classes at once.

    Its penalty is chosen on `validation`, which then joins the training data.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(fitting.labels)) == 1:
        return np.zeros(len(features), np.int64)
    seen, held, wanted = (unit_length(part) for part in (fitting.features, validation.features, features))
    centre = seen.mean(axis=0)
    scale = (seen - centre).std()
    seen, held, wanted = ((part - centre) / scale for part in (seen, held, wanted))
    probe = LogisticRegression(C=_STRENGTHS[1], warm_start=True, tol=1e-3, max_iter=200)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        best, chosen = -1.0, _STRENGTHS[1]
        for strength in _STRENGTHS if len(held) else ():
            accuracy = probe.set_params(C=strength).fit(seen, fitting.labels).score(held, validation.labels)
            if accuracy < best:  # Past the peak, and weaker penalties are the slowest to fit.
                break
            best, chosen = accuracy, strength
        probe.set_params(C=chosen)
        probe.fit(np.concatenate([seen, held]), np.concatenate([fitting.labels, validation.labels]))
    labels: Integers = probe.predict(wanted)
    return labels


def sample_images(memory: ClassMemory, seed: int) -> EmbeddedImages:
    """Samples from the remembered statistics, for when the images are gone."""
    generator = np.random.default_rng(seed)
    shared = matrix_power(memory.residual / max(memory.freedom, 1), 0.5)
    parts = []
    for mean, directions, count in zip(memory.means, memory.directions, memory.counts, strict=True):
        basis = np.concatenate([directions / max(count - 1, 1) ** 0.5, shared]).astype(np.float32)
        parts.append(mean + generator.standard_normal((_SAMPLES_PER_CLASS, len(basis)), np.float32) @ basis)
    return EmbeddedImages(np.concatenate(parts), np.repeat(np.arange(len(parts)), _SAMPLES_PER_CLASS))


def swap_concepts(owned: dict[str, list[str]], seed: int) -> dict[str, list[str]]:
    """Each class with another's concepts."""
    names = list(owned)
    ring = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    donors = {name: ring[position - 1] for position, name in enumerate(ring)}
    return {name: owned[donors[name]] for name in names}


def random_directions(rules: FitOptions) -> FitOptions:
    """Each concept with a random unit vector in place of its text embedding."""
    generator = np.random.default_rng([rules.seed, 1])
    texts = {text: unit_length(generator.normal(size=len(vector))) for text, vector in rules.texts.items()}
    return replace(rules, texts=texts)


def relearn(
    memories: Sequence[Callable[[], ClassMemory]],
    owned: dict[str, list[str]],
    rules: FitOptions,
    on_task: Callable[[], None],
) -> tuple[Bottleneck, Head]:
    """Learn the tasks again, one by one, from the statistics that each left. No image is needed."""
    bottleneck, head = None, None
    for task, load in enumerate(memories, start=1):
        memory = load()
        present = dict(list(owned.items())[: len(memory.counts)])
        present |= kept_concepts(bottleneck, head) if bottleneck and head else {}
        bottleneck, head = Anchored().fit(memory, bottleneck, present, replace(rules, seed=rules.seed + task))
        on_task()
    assert bottleneck is not None
    assert head is not None
    return bottleneck, head
