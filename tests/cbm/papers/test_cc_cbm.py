"""CC-CBM, its ablations and replay variants, and LF-CBM."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.evaluation.diff import class_weights, diff_models
from ccbm.cbm.evaluation.metrics import fidelity
from ccbm.cbm.papers.base import stored_layers
from ccbm.cbm.papers.cc_cbm import stored_exemplars
from ccbm.cbm.papers.gradient_fits import cubed_cosine
from ccbm.core.arrays import column_cosines, unit_length
from ccbm.settings import Settings
from tests.support.synthetic import World

TASKS = [[0, 1, 2], [3, 4, 5]]
LEARNER = Settings.model_validate({"cc_cbm": {"projection_steps": 300}, "replay": {"examples_per_task": 12}})


def learn(name, world=None, settings=LEARNER, **options):
    return (world or World(backbone=True)).learn(TASKS, name, settings, **options)


def slope_left(first, second, images, pull):
    """The largest gradient of equation 4 at the second head, for a given gamma."""
    layers, padding = (
        stored_layers(second),
        [
            (0, new - old)
            for new, old in zip(stored_layers(second).weights.shape, stored_layers(first).weights.shape, strict=True)
        ],
    )
    scores = layers.scores(images.features)
    errors = np.exp(log_softmax(scores @ layers.weights.T + layers.biases)) - np.eye(6)[3 + images.labels]
    return np.abs(
        errors.T @ scores / len(scores) + 2 * pull * (layers.weights - np.pad(stored_layers(first).weights, padding))
    ).max()


def test_the_cubed_cosine_is_the_cosine_of_the_cubes():
    first, second = np.random.default_rng(0).normal(size=(2, 50, 4))
    np.testing.assert_allclose(
        cubed_cosine(torch.tensor(first), torch.tensor(second)), column_cosines(first**3, second**3)
    )


@pytest.mark.parametrize(
    ("name", "frozen", "pulled"),
    [
        ("cc-cbm", True, True),
        ("cc-cbm-sparse", True, True),
        ("cc-cbm-no-freeze", False, True),
        ("cc-cbm-no-reg", True, False),
        ("finetune-cbm", False, False),
    ],
)
def test_each_ablation_drops_only_what_it_names(name, frozen, pulled):
    world = World(backbone=True)
    tasks = [world.task(classes) for classes in TASKS]
    first, second = world.follow(tasks, name, LEARNER)
    assert stored_layers(second).concepts[: len(stored_layers(first).concepts)] == stored_layers(first).concepts
    assert (not diff_models(first.model, second.model).rows_changed) == frozen
    with_pull, without = (slope_left(first, second, tasks[1].fitting, pull) for pull in (0.4, 0))
    assert (with_pull if pulled else without) < 0.5 * (without if pulled else with_pull)
    assert stored_exemplars(second) is None


@pytest.mark.parametrize("backbone", [False, True])
def test_rows_follow_their_words_and_are_standardised(backbone):
    world = World(backbone=backbone)
    bottleneck, images = learn("cc-cbm", world, count=100)[0].model.bottleneck, world.images(TASKS[0], 200)
    texts = world.texts[[int(text.split()[1]) for text in bottleneck.concepts]]
    scores = bottleneck.scores(images.features)
    assert np.median(fidelity(scores, unit_length(images.encoded) @ texts.T)) > (0.8 if backbone else 0.999)
    assert np.abs(scores.mean(axis=0)).max() < 0.3
    assert np.abs(scores.std(axis=0) - 1).max() < 0.3


def test_a_row_that_fits_its_words_badly_is_dropped_but_no_class_is_left_without():
    strict = LEARNER.model_copy(update={"concepts": LEARNER.concepts.model_copy(update={"min_projection": 1.0})})
    first, second = learn("cc-cbm", settings=strict)
    assert second.model.head.owned.sum(axis=1).tolist() == [1] * 6
    assert stored_layers(second).concepts[:3] == stored_layers(first).concepts


@pytest.mark.parametrize(("name", "copies"), [("cc-cbm", 2), ("lf-cbm", 1)])
def test_a_repeated_concept_gets_a_second_row_in_cc_cbm_and_people_read_one_weight(name, copies):
    world = World()
    tasks = [world.task(classes) for classes in TASKS]
    tasks[1].owned["class 3"].append("concept 0")
    model = world.follow(tasks, name, LEARNER)[1].model
    rows = [index for index, text in enumerate(model.bottleneck.concepts) if text == "concept 0"]
    assert len(rows) == copies
    assert model.head.owned[3, rows[-1]]
    assert class_weights(model)["class 0"]["concept 0"] == pytest.approx(model.head.weights[0, rows].sum(), abs=1e-4)


def test_the_head_that_users_get_has_the_logits_that_were_trained():
    world = World()
    last, features = learn("cc-cbm", world)[1], world.images(range(6), 5).features
    trained = stored_layers(last).scores(features) @ stored_layers(last).weights.T + stored_layers(last).biases
    np.testing.assert_allclose(last.model.logits(features), trained, atol=1e-4)


def test_the_sparse_head_has_exact_zeros_and_the_dense_none():
    strong = Settings.model_validate({"cc_cbm": {"sparsity": 0.02}})
    assert (learn("cc-cbm-sparse", World(), strong)[1].model.head.weights == 0).mean() > 0.3
    assert learn("cc-cbm", World(), strong)[1].model.head.weights.all()


@pytest.mark.parametrize("method", ["gem", "mir", "der"])
def test_replay_keeps_a_bounded_memory_and_saves_classes_that_would_be_forgotten(method):
    world = World()
    free = LEARNER.model_copy(update={"cc_cbm": LEARNER.cc_cbm.model_copy(update={"pull": 0.0})})
    plain, replayed = (learn(name, world, free)[1] for name in ("cc-cbm", f"cc-cbm-{method}"))
    assert np.bincount(stored_exemplars(replayed).labels).tolist() == [4] * 6
    assert stored_exemplars(replayed).inputs.shape == (24, 64)
    assert world.accuracy(replayed, TASKS[0]) > world.accuracy(plain, TASKS[0]) + 0.2


def test_lf_cbm_learns_from_every_task_again_and_forgets_nothing():
    world = World(backbone=True)
    last = learn("lf-cbm", world)[1]
    assert world.accuracy(last, range(6)) > 0.97
    assert (last.model.head.weights == 0).mean() > 0.3


@pytest.mark.parametrize("name", ["cc-cbm", "cc-cbm-sparse", "cc-cbm-gem", "cc-cbm-mir", "lf-cbm"])
def test_tasks_of_one_class_and_one_image_give_finite_models(name):
    world = World(backbone=True)
    tasks = [replace(world.task([label], count=1), validation=world.images([label], 0)) for label in (0, 1)]
    model = world.follow(tasks, name, LEARNER)[1].model
    assert np.isfinite(model.logits(world.images([0, 1], 2).features)).all()
