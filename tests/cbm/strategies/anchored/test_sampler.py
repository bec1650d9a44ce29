import numpy as np
import pytest
import torch

from ccbm.cbm.strategies.anchored.sampler import Sampler
from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from tests.support.synthetic import World


@pytest.mark.parametrize(("old", "new"), [(0, 12), (8, 4), (12, 0)])
def test_projected_parts_give_the_logits_and_gradients_of_whole_samples(old, new):
    random = np.random.default_rng(0)
    shapes = [(5, 16), (5, 3, 16), (16, 16), (old, 16), (new, 16), (5, 4), (5,)]
    means, directions, noise, *rest = (random.normal(size=shape).astype("f") for shape in shapes)
    frozen, *learned = map(torch.tensor, rest)
    rows, weights, shifts = (part.requires_grad_() for part in learned)
    space, ids = WhitenedClasses(means, directions, noise, None, None), torch.tensor(random.integers(12, size=(5, 4)))
    quick, plain = (Sampler(space, frozen, ids, 32, torch.Generator().manual_seed(0)) for _ in range(2))
    plain._projected = None
    found = [own.logits(weights, rows, shifts) for own in (quick, plain)]
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(own.square().mean(), learned) for own in found), atol=0.01, rtol=1e-3
    )

    classifier = (weights[:, :, None] * torch.cat([frozen, rows])[ids]).sum(dim=1)
    still = Sampler(WhitenedClasses(means, 0 * directions, 0 * noise, None, None), frozen, ids, 32, torch.Generator())
    expected = torch.tensor(means) @ classifier.T + still.even_biases(classifier) + shifts
    torch.testing.assert_close(still.logits(weights, rows, shifts), expected[still.labels], atol=1e-4, rtol=1e-4)


def test_many_classes_are_learned_from_few_samples_of_each():
    world = World(classes=150)
    assert world.accuracy(world.learn([range(130), range(130, 150)], count=12)[-1], list(range(150))) > 0.97
