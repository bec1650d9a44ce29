import numpy as np
import pytest
import torch
from torch.nn import functional

from ccbm.cbm.anchored.learner import build_objective, class_loss, correction_loss, penalty
from ccbm.cbm.anchored.solver import Gaussians, Layer, Photos, descend
from ccbm.core import arrays

CLASSES, WIDTH = 5, 8


@pytest.fixture
def classes():
    torch.manual_seed(0)
    means, directions = torch.randn(CLASSES, WIDTH), 0.5 * torch.randn(CLASSES, 3, WIDTH)
    return Gaussians(torch.arange(CLASSES), means, torch.rand(CLASSES), directions)


def test_the_loss_is_jensens_bound_on_the_cross_entropy_of_samples(classes):
    layer, count = Layer(0.2 * torch.randn(CLASSES, WIDTH), torch.randn(CLASSES)), 200_000
    bound = entropy = 0
    for label, mean, pooled, directions in zip(*classes, strict=True):
        samples = mean + pooled.sqrt() * torch.randn(count, WIDTH) + torch.randn(count, 3) @ directions
        losses = functional.cross_entropy(functional.linear(samples, *layer), label.expand(count), reduction="none")
        bound, entropy = bound + losses.exp().mean().log(), entropy + losses.mean()
    assert class_loss(layer, classes).item() == pytest.approx(bound.item(), rel=0.01)
    assert class_loss(layer, classes) > entropy


@pytest.mark.parametrize("values_at_once", [1, 50, 10**6])
def test_blocks_of_classes_give_the_plain_loss_and_gradient(classes, monkeypatch, values_at_once):
    monkeypatch.setattr(arrays, "_VALUES_AT_ONCE", values_at_once)
    photos = Photos(torch.tensor([0, 3]), torch.randn(2, WIDTH))
    objective = build_objective(lambda values: values.view(CLASSES, WIDTH), 0.1, classes, photos)
    vector = torch.randn(CLASSES * (1 + WIDTH), requires_grad=True)
    layer = objective.layer(vector)
    plain = class_loss(layer, classes) + correction_loss(layer, photos) + penalty(layer.weights, 0.1)
    value, gradient = objective.differentiate(vector.detach().numpy())
    assert value == pytest.approx(plain.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, torch.autograd.grad(plain, vector)[0], atol=1e-4)


def test_any_start_leads_to_one_minimum_within_the_bounds(classes):
    objective = build_objective(lambda values: values.view(CLASSES, WIDTH), 0.1, classes, None)
    size = CLASSES * (1 + WIDTH)
    least = np.where(np.arange(size) < CLASSES, -np.inf, 0)
    first, second = (descend(objective, np.full(size, start), least, 200, lambda: None) for start in (0.0, 2.0))
    assert first[CLASSES:].min() == 0
    np.testing.assert_allclose(first[CLASSES:], second[CLASSES:], atol=0.02)
