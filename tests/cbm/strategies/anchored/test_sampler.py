from dataclasses import replace

import numpy as np
import pytest
import torch

from ccbm.cbm import large_arrays
from ccbm.cbm.checkpoint import flatten
from ccbm.cbm.memory import update_memory
from ccbm.cbm.strategies.anchored import strategy
from ccbm.cbm.strategies.anchored.sampler import DirectSampler, ProjectingSampler
from ccbm.cbm.strategies.anchored.whitening import whiten
from ccbm.cbm.training_task import concatenate_images
from ccbm.core.arrays import unit_length
from tests.support.synthetic import World


@pytest.mark.parametrize(("old", "new"), [(0, 12), (8, 4), (12, 0)])
def test_projected_parts_give_the_gradients_of_whole_samples(old, new, monkeypatch):
    monkeypatch.setattr(large_arrays, "_VALUES_AT_ONCE", 400)
    random, space = np.random.default_rng(0), whiten(update_memory(None, World().images(range(5), 40), 5))
    shapes = [(old, len(space.root)), (new, len(space.root)), (5, 4), (5,)]
    frozen, rows, weights, shifts = (random.normal(size=shape).astype("f") for shape in shapes)
    ids = torch.tensor(random.integers(-1, 12, size=(5, 4)))
    learned = [torch.tensor(part, requires_grad=True) for part in (weights, unit_length(rows), shifts)]
    inputs = learned[0] * (ids >= 0), *learned[1:]
    samplers = [
        kind(space, frozen, ids, 32, torch.Generator().manual_seed(0)) for kind in (ProjectingSampler, DirectSampler)
    ]
    losses = [own.loss(inputs[0], own.extend(inputs[1]), inputs[2]) for own in samplers]
    found = [torch.autograd.grad(loss, learned, retain_graph=True, materialize_grads=True) for loss in losses]
    assert found[0][0].abs().max() > 0.01
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)

    all_rows = torch.cat([torch.tensor(unit_length(frozen @ space.root)), inputs[1]])
    expected = -(torch.tensor(space.means) * (inputs[0][:, :, None] * all_rows[ids]).sum(dim=1)).sum(dim=1) / 2
    for own in samplers:
        torch.testing.assert_close(own.even_biases(inputs[0], own.extend(inputs[1])), expected, atol=1e-4, rtol=1e-4)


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
