import numpy as np
import pytest
import torch
from torch import nn

from ccbm import CcbmError
from ccbm.controller.dissection import Dissection, Frozen, Unit, dissect, retention, soft_wpmi, track_units
from ccbm.controller.network import Network, new_network
from ccbm.settings import ControllerSettings
from tests.support.networks import PLAIN, task_images
from tests.support.photos import COLOURS

CONCEPTS = [f"concept {index}" for index in range(40)]
DEFAULTS = ControllerSettings()


def test_soft_wpmi_is_the_formula():
    random = np.random.default_rng(0)
    chances, strongest = random.dirichlet(np.ones(5), 30), random.integers(30, size=(3, 10))
    certainty = np.linspace(0.998, 0.97, 10)
    logs = np.array(
        [sum(np.log(1 + q * (chances[i] - 1)) for q, i in zip(certainty, own, strict=True)) for own in strongest]
    )
    np.testing.assert_allclose(soft_wpmi(strongest, chances), logs - np.log(np.exp(logs).mean(axis=0)), atol=1e-4)


@pytest.mark.parametrize("spread", [0.003, 0.03, 0.3])
def test_a_planted_unit_is_named_and_noise_is_not_whatever_the_encoders_scale(spread):
    random = np.random.default_rng(0)
    cosines, activations = random.normal(0.05, spread, (1000, 40)), random.normal(size=(1000, 200))
    activations[:, 17] += 2 * cosines[:, 23] / spread
    activations[:, 5] = 0
    found = dissect(activations, cosines, CONCEPTS, DEFAULTS)
    assert found.names[17] == "concept 23"
    assert found.units[17].images == np.argsort(-activations[:, 17])[:5].tolist()
    assert sum(name is not None for name in found.names) <= 8
    assert (found.units[5].best_guess, found.units[5].images) == (None, [])


def test_the_authors_constants_can_be_set():
    activations, cosines = np.random.default_rng(0).normal(size=(2, 100, 40))
    found = dissect(activations, cosines, CONCEPTS, ControllerSettings(threshold=0.3, sharpness=10))
    assert (found.threshold, found.sharpness) == (0.3, 10)
    assert all((unit.concept is not None) == (unit.score > 0.3) for unit in found.units)


def test_a_filter_planted_in_a_network_is_named_at_any_layer():
    body = nn.Sequential(nn.Conv2d(3, 30, 1), nn.ReLU(inplace=True))
    nn.init.zeros_(body[0].weight)
    body[0].weight.data[7, :, 0, 0] = torch.tensor([-1.0, 2, -1])
    images = task_images(list(range(6)), 20)
    cosines = 0.1 * np.eye(6)[images.labels]
    for layer in (None, "0"):
        names = dissect(Network(body, PLAIN).activations(images.pixels, layer), cosines, list(COLOURS), DEFAULTS).names
        assert names == [None] * 7 + ["fern"] + [None] * 22


@pytest.mark.parametrize(
    ("name", "units"),
    [("torchvision:alexnet", 256), ("torchvision:shufflenet_v2_x0_5", 1024), ("timm/test_convnext", 64)],
)
def test_any_cnn_gives_its_last_feature_map(name, units):
    network, blueprint = new_network(name, None, False, None, 64)
    assert blueprint.preprocessing.size == 64
    assert network.activations(np.zeros((2, 64, 64, 3), np.uint8)).shape == (2, units)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("timm/test_vit", 160, "no CNN"),
        ("timm/resnet19", 32, "Did you mean"),
        ("torchvision:resnet19", 32, "Did you mean 'resnet18'"),
        ("torchvision:squeezenet1_1", 8, "cannot take images of 8 pixels"),
    ],
)
def test_networks_that_will_not_do(name, size, message):
    with pytest.raises(CcbmError, match=message):
        new_network(name, None, False, size, size)


def test_retention_counts_only_units_that_had_a_concept():
    assert retention(["a", "b", None, "c", "d"], ["a", "c", "e", None, "d"]) == 0.5
    assert retention([None], ["a"]) is None


def test_units_are_followed_from_task_to_task():
    def named(*names):
        return Dissection([Unit(unit, name, name, 1, []) for unit, name in enumerate(names)], 0, 1, 10, 3)

    dissections = [named("a", "b", None, None), named("a", "c", None, "b"), named("a", "c", None, None)]
    found = track_units("freeze-all", dissections, [Frozen([0], {}, 0.1), Frozen([0, 3], {}, 0.2), Frozen([], {}, 0.2)])
    assert (found.named, found.retention, found.frozen_retention) == ([2, 3, 2], [None, 0.5, 2 / 3], [None, 1, 0.5])
    assert [(unit.unit, unit.frozen_after) for unit in found.units] == [(0, 1), (1, None), (3, 2)]
    assert found.units[2].concepts == [None, "b", None]
