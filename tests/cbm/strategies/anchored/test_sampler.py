from dataclasses import replace

import numpy as np
import pytest
import torch

from ccbm.cbm import large_arrays
from ccbm.cbm.checkpoint import flatten
from ccbm.cbm.memory import update_memory
from ccbm.cbm.strategies.anchored import strategy, weighted_sums
from ccbm.cbm.strategies.anchored.sampler import DirectSampler, ProjectingSampler
from ccbm.cbm.strategies.anchored.whitening import whiten
from ccbm.cbm.training_task import concatenate_images
from ccbm.core.arrays import unit_length
from tests.support.synthetic import World


@pytest.mark.parametrize("kind", [ProjectingSampler, DirectSampler])
@pytest.mark.parametrize(("old", "new"), [(0, 12), (8, 4), (12, 0)])
@pytest.mark.parametrize("gathered", [0, 2**24])
def test_a_sampler_gives_the_gradients_of_the_cross_entropy_on_whole_samples(kind, old, new, gathered, monkeypatch):
    monkeypatch.setattr(weighted_sums, "_MOST_GATHERED", gathered)
    monkeypatch.setattr(large_arrays, "_VALUES_AT_ONCE", 400)
    random, space = np.random.default_rng(0), whiten(update_memory(None, World().images(range(5), 40), 5))
    shapes = [(old, len(space.root)), (new, len(space.root)), (5, 7), (5,)]
    frozen, rows, weights, shifts = (random.normal(size=shape).astype("f") for shape in shapes)
    ids = torch.tensor(random.integers(-1, 12, size=(5, 7)))
    learned = [torch.tensor(part, requires_grad=True) for part in (weights, unit_length(rows), shifts)]
    weights, rows, shifts = learned
    sampler, twin = (own(space, frozen, ids, 32, torch.Generator().manual_seed(0)) for own in (kind, ProjectingSampler))
    with torch.no_grad():
        sampler.hold(rows)
        to_weights, to_shifts = map(sum, zip(*(sampler.head_gradients(weights, shifts) for _ in range(2)), strict=True))
        found = to_weights, sampler.row_gradient(weights), to_shifts

    means, directions = torch.tensor(space.means), torch.tensor(space.directions(slice(None)))
    all_rows = torch.cat([torch.tensor(space.whiten_rows(frozen)), rows])
    classifier = ((weights * (ids >= 0))[:, :, None] * all_rows[ids]).sum(dim=1)
    biases, loss = -(means * classifier).sum(dim=1) / 2, 0
    for steps, noise, picks in (twin._draw(), twin._draw()):
        logits = (means[:, None] + steps @ directions + noise[picks]) @ classifier.T + biases + shifts
        loss += torch.nn.functional.cross_entropy(logits.flatten(end_dim=1), torch.arange(5).repeat_interleave(32))
    expected = torch.autograd.grad(loss, learned)
    assert expected[0].abs().max() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(sampler.even_biases(weights), biases, atol=1e-4, rtol=1e-4)


def test_whitened_rows_have_unit_variance_and_turn_back():
    space = whiten(update_memory(None, World().images(range(5), 40), 5))
    rows, features = np.random.default_rng(0).normal(size=(2, 6, len(space.root))).astype("f")
    whitened, scaled = space.whiten_rows(rows), rows / space.deviations(rows)[:, None]
    np.testing.assert_allclose(
        space.place(features) @ whitened.T, (features - space.memory.centre) @ scaled.T, atol=1e-3
    )
    np.testing.assert_allclose(space.model_rows(whitened), scaled, atol=1e-4)


def test_many_classes_are_learned_from_few_samples_of_each():
    world = World(classes=150)
    assert world.accuracy(world.learn([range(130), range(130, 150)], count=12)[-1], list(range(150))) > 0.97


def test_the_ways_of_a_large_catalogue_give_the_same_model_and_copy_no_earlier_class(monkeypatch):
    world = World()
    tasks = [world.task(classes) for classes in (range(4), range(4, 6))]
    tasks = [replace(own, final=concatenate_images([own.fitting, own.validation])) for own in tasks]
    small = world.follow(tasks)
    monkeypatch.setattr(strategy, "_MOST_CLASSES_FOR_TWO_FITS", 0)
    monkeypatch.setattr(large_arrays, "_LARGE", 1)
    monkeypatch.setattr(large_arrays, "_VALUES_AT_ONCE", 100)
    large = world.follow(tasks)
    for expected, found in zip(small, large, strict=True):
        for name, tensor in flatten(found)[0].items():
            np.testing.assert_allclose(tensor, flatten(expected)[0][name], rtol=1e-3, atol=1e-3, err_msg=name)
    assert np.shares_memory(*(checkpoint.memory.directions for checkpoint in large))
    assert np.shares_memory(*(checkpoint.model.bottleneck.rows for checkpoint in large))
