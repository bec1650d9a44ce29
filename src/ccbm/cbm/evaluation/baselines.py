"""What a model is measured against: a black box, and the same learner on words that mean nothing."""

import warnings
from dataclasses import replace

import numpy as np

from ccbm.cbm.statistics import ClassMemory
from ccbm.cbm.training_task import EmbeddedImages, FitOptions
from ccbm.core.arrays import Floats, Integers, unit_length

_STRENGTHS = (0.003, 0.03, 0.3, 3.0)  # scikit-learn's C, for features of unit variance.
_SAMPLES_PER_CLASS = 200


def linear_probe(fitting: EmbeddedImages, validation: EmbeddedImages, features: Floats) -> Integers:
    """Label `features` by logistic regression that learns all classes at once.

    Its penalty is chosen on `validation`, which then joins the training data.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(fitting.labels)) == 1:
        return np.zeros(len(features), np.int64)
    training_rows = unit_length(fitting.features)
    centre = training_rows.mean(axis=0)
    scale = (training_rows - centre).std()
    training_rows = (training_rows - centre) / scale
    validation_rows = (unit_length(validation.features) - centre) / scale
    test_rows = (unit_length(features) - centre) / scale
    regression = LogisticRegression(C=_STRENGTHS[1], warm_start=True, tol=1e-3, max_iter=200)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        best_accuracy = -1.0
        best_strength = _STRENGTHS[1]
        for strength in _STRENGTHS if len(validation_rows) else ():
            regression.set_params(C=strength).fit(training_rows, fitting.labels)
            accuracy = regression.score(validation_rows, validation.labels)
            if accuracy < best_accuracy:  # Past the peak, and weaker penalties are the slowest to fit.
                break
            best_accuracy = accuracy
            best_strength = strength
        all_rows = np.concatenate([training_rows, validation_rows])
        all_labels = np.concatenate([fitting.labels, validation.labels])
        regression.set_params(C=best_strength).fit(all_rows, all_labels)
    labels: Integers = regression.predict(test_rows)
    return labels


def sample_images(memory: ClassMemory, seed: int) -> EmbeddedImages:
    """Draw samples from the remembered statistics, for when the images are gone."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(memory.means)), _SAMPLES_PER_CLASS)
    features = [
        memory.draw_like_training(class_labels, generator) for class_labels in labels.reshape(-1, _SAMPLES_PER_CLASS)
    ]
    return EmbeddedImages(np.concatenate(features), labels)


def swap_concepts(owned: dict[str, list[str]], seed: int) -> dict[str, list[str]]:
    """Give each class another's concepts."""
    names = list(owned)
    ring = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    donors = {name: ring[position - 1] for position, name in enumerate(ring)}
    return {name: owned[donors[name]] for name in names}


def random_directions(options: FitOptions) -> FitOptions:
    """Replace each concept's text embedding by a random unit vector."""
    generator = np.random.default_rng([options.seed, 1])
    texts = {text: unit_length(generator.normal(size=len(vector))) for text, vector in options.texts.items()}
    return replace(options, texts=texts)
