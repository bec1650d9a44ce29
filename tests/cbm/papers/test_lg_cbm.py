from itertools import islice

import numpy as np
import pytest
import torch
from sklearn.covariance import ledoit_wolf

from ccbm.cbm.evaluation.diff import diff_models
from ccbm.cbm.evaluation.metrics import fidelity
from ccbm.cbm.matrices import add_ridge
from ccbm.cbm.papers.base import stored_layers
from ccbm.cbm.papers.gradient_fits import _batches
from ccbm.cbm.papers.prototypes import AugmentedImages, gaussian_pairs, pair_classes
from ccbm.cbm.papers.selection import Mahalanobis, nearest_unused, select
from ccbm.cbm.shares import update_memory
from ccbm.cbm.training_task import EmbeddedImages, concatenate_images
from ccbm.core.arrays import class_means, unit_length
from ccbm.core.progress import silent
from ccbm.settings import LgCbmSettings, Settings
from tests.support.synthetic import World

TASKS = [[0, 1, 2], [3, 4, 5]]
LEARNER = Settings.model_validate({"lg_cbm": {"fewest_first_steps": 500, "fewest_later_steps": 600}})


@pytest.fixture(scope="module")
def world():
    return World()


@pytest.fixture(scope="module")
def learned(world):
    return world.learn(TASKS, "lg-cbm", LEARNER)


def test_the_distance_is_mahalanobis_with_fewer_candidates_than_dimensions(world):
    candidates, rows = world.texts[:20], np.random.default_rng(1).normal(size=(5, 64)).astype("f")
    offsets = unit_length(rows) - candidates.mean(axis=0)
    precision = np.linalg.inv(add_ridge(ledoit_wolf(candidates.astype("d"))[0], 1e-3))
    space = Mahalanobis(candidates)
    expected = ((offsets @ precision) * offsets).sum(axis=1).mean()
    assert float(space.mean_square(torch.tensor(rows) @ space.axes)) == pytest.approx(expected, rel=1e-4)


def test_the_gradient_of_the_mahalanobis_loss_is_autograds(world):
    space, rows = Mahalanobis(world.texts[:20]), torch.randn(5, 64, generator=torch.Generator(), requires_grad=True)
    own, gradient = space.mean_square(space.candidates), torch.zeros(5, 64)
    ((space.mean_square(rows) - own).abs() / own**5).backward()
    space.add_gradient(rows.detach(), gradient)
    torch.testing.assert_close(gradient, rows.grad, rtol=1e-3, atol=1e-4 * float(rows.grad.abs().max()))


def test_each_row_takes_its_nearest_unused_candidate():
    rows = np.array([[0.1, 1, 0], [0.5, 1, 0], [0, 1, 0]])
    assert nearest_unused(rows, np.eye(3)) == [1, 0, 2]


def test_selection_prefers_the_concepts_that_tell_the_classes_apart(world):
    choices = [select(world.images(range(4), 100), world.texts, 8, 30, seed, silent) for seed in range(5)]
    assert all(len(set(chosen)) == 8 for chosen in choices)
    assert np.mean([index < 24 and index % 6 < 3 for chosen in choices for index in chosen]) > 0.45  # Chance is 0.25.
    assert select(world.images(range(4), 3), world.texts[:5], 8, 30, 0, silent) == list(range(5))


def test_an_old_class_borrows_the_images_of_the_new_class_nearest_to_its_name(world):
    old, new = world.images(TASKS[0], 20), world.images(TASKS[1], [10, 11, 12])
    memory = update_memory(update_memory(None, old, 3), new, 3)
    pairs = pair_classes(memory, world.texts[[30, 18, 18]])
    assert pairs.tolist() == [5, 3, 3]
    images = EmbeddedImages(unit_length(new.features), 3 + new.labels)
    augmented = AugmentedImages(images, memory, pairs)
    found = augmented.take(np.arange(len(augmented)))
    assert np.bincount(found.labels).tolist() == [12, 10, 10, 10, 11, 12]
    np.testing.assert_allclose(class_means(found.features, found.labels, 6), memory.means, atol=1e-6)
    offsets = found.features - memory.means[found.labels]
    np.testing.assert_allclose(offsets[found.labels == 0], offsets[found.labels == 5], atol=1e-6)


def test_gaussian_samples_come_in_pairs_with_the_statistics_of_their_classes(world):
    images = world.images(TASKS[0], 300)
    pairs = list(islice(gaussian_pairs(update_memory(None, images, 3), 0), 3000))
    drawn = concatenate_images(pairs)
    assert np.bincount(drawn.labels).tolist() == [2000] * 3
    real, fake = unit_length(images.features)[images.labels == 1], drawn.features[drawn.labels == 1]
    np.testing.assert_allclose(fake.mean(axis=0), real.mean(axis=0), atol=0.006)
    assert fake.var(axis=0).sum() == pytest.approx(real.var(axis=0).sum(), rel=0.1)


def test_prototypes_keep_the_classes_that_the_base_forgets(world, learned):
    base, proto = (world.learn(TASKS, name, LEARNER)[1] for name in ("lg-cbm-base", "lg-cbm-proto"))
    assert world.accuracy(learned[1], range(6)) > 0.95
    assert world.accuracy(proto, TASKS[0]) > 0.9
    assert world.accuracy(base, TASKS[0]) < 0.3


def test_alignment_is_what_ties_scores_to_their_words(world, learned):
    images = world.images(range(6), 50)
    activations = unit_length(images.features) @ world.texts[:36].T
    aligned, free = (
        fidelity(checkpoint.model.bottleneck.scores(images.features), activations).mean()
        for checkpoint in (learned[1], world.learn(TASKS, "lg-cbm-no-alignment", LEARNER)[1])
    )
    assert aligned > 0.7
    assert free < 0.3


def test_users_get_the_trained_logits_from_standardised_scores_and_a_sparse_head(world, learned):
    last, features = learned[1], world.images(range(6), 50).features
    assert not stored_layers(last).biases.any()
    assert not stored_layers(last).offsets.any()
    np.testing.assert_allclose(
        last.model.logits(features), stored_layers(last).scores(features) @ stored_layers(last).weights.T, atol=0.02
    )
    assert np.abs(last.model.bottleneck.scores(features).std(axis=0) - 1).max() < 0.3
    assert (last.model.head.weights == 0).any()
    assert diff_models(learned[0].model, last.model).rows_changed


def test_a_separate_backbone_is_aligned_to_the_encoder():
    world = World(backbone=True)
    assert world.accuracy(world.learn(TASKS, "lg-cbm", LEARNER)[1], range(6)) > 0.9


def test_the_schedules():
    def epochs(count, is_first, **settings):
        batches = _batches(count, LgCbmSettings(**settings), is_first)
        return len(batches) // batches.per_epoch

    assert (epochs(22_500, True), epochs(24_750, False)) == (8, 2)
    assert epochs(640, False) == 75
    assert epochs(22_500, False, schedule="long") == 61
