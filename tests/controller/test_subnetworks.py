import numpy as np
import pytest
import torch
from torch import nn

from ccbm import CcbmError
from ccbm.controller.network import new_network
from ccbm.controller.subnetworks import ChannelGraph, frozen_masks
from tests.support.networks import Residual


def wired(body, links):
    """Every filter is weak but for the `links`, each from a unit to a unit. Its L1 norm is 0.27, its L2 norm 0.09."""
    for name, module in body.named_modules():
        if isinstance(module, nn.Conv2d):
            nn.init.constant_(module.weight, 0.01)
            for source, target in links.get(name, []):
                module.weight.data[target, source] = -0.27 / module.weight[0, 0].numel()
    return body


def search(body, units, tau=0.2):
    wiring = ChannelGraph(body, 8)
    found = wiring.subnetwork(np.isin(np.arange(wiring._units), units), tau)
    return found, {name: np.flatnonzero(marked).tolist() for name, marked in found.items()}


LINKS = {
    "b1": [(1, 0), (3, 3)],
    "skip": [(2, 0)],
    "a2": [(3, 1), (0, 0)],
    "a1": [(0, 3), (3, 0)],
    "stem": [(2, 1), (0, 3)],
}


def test_the_search_follows_both_branches_of_each_block():
    assert search(wired(Residual(), LINKS), [0])[1] == {
        **{"b_norm.out": [0], "b1.out": [0], "skip.out": [0]},
        **{"b1.in": [1, 2], "skip.in": [1, 2]},  # One through each branch.
        **{"a2.out": [1, 2], "a2.in": [3], "a1.out": [3]},
        **{"a1.in": [0, 1, 2], "stem_norm.out": [0, 1, 2], "stem.out": [0, 1, 2]},  # 1 and 2 through the identity.
        "stem.in": [2],
    }


def test_weak_filters_and_no_units_lead_nowhere():
    body = wired(Residual(), LINKS)
    assert {name for name, units in search(body, [0], tau=0.3)[1].items() if units} == {
        "b_norm.out",
        "b1.out",
        "skip.out",
    }
    assert not any(search(body, [])[1].values())


def test_freeze_part_holds_what_comes_in_and_freeze_all_what_goes_out_too():
    body = wired(Residual(), LINKS)
    part, whole = (frozen_masks(body, search(body, [0])[0], extent) for extent in ("part", "all"))
    assert part["a2.weight"][:, :, 0, 0].int().tolist() == [[0, 0, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]]
    assert whole["a2.weight"][:, :, 0, 0].int().tolist() == [[0, 0, 0, 1], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 1]]
    assert whole["a2.bias"].tolist() == [False, True, True, False]
    assert part["b_norm.running_var"].tolist() == [True, False, False, False]


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.grouped = nn.Conv2d(3, 1, 1), nn.Conv2d(3, 3, 1), nn.Conv2d(4, 6, 1, groups=2)

    def forward(self, x):
        return self.grouped(torch.cat([self.left(x), self.right(x)], 1))


def test_concatenations_and_groups():
    found = search(wired(Branching(), {"grouped": [(1, 4)]}), [4])[1]
    assert (found["grouped.in"], found["left.out"], found["right.out"]) == ([3], [], [2])


@pytest.mark.parametrize("name", ["timm/resnet18", "torchvision:resnet18"])
def test_resnet_18_with_only_its_skip_connections(name):
    body = new_network(name, None, False, 32, 32)[0].body
    prefix = "model." if name.startswith("timm") else ""
    links = {f"{prefix}layer{layer}.0.downsample.0": [(layer - 1, layer)] for layer in (2, 3, 4)}
    found = {key.removeprefix(prefix): units for key, units in search(wired(body, links), [4])[1].items()}
    for layer in (1, 2, 3, 4):
        assert found[f"layer{layer}.0.conv2.out"] == found[f"layer{layer}.1.bn2.out"] == [layer]
        assert found[f"layer{layer}.1.conv1.out"] == []
    assert found["conv1.out"] == [1]


@pytest.mark.parametrize(
    "name", ["timm/test_efficientnet", "torchvision:mobilenet_v3_small", "torchvision:squeezenet1_1"]
)
def test_other_families_are_followed_to_the_input(name):
    network = new_network(name, None, False, 32, 32)[0]
    found = ChannelGraph(network.body, 32).subnetwork(np.ones(network.head["weight"].shape[1], bool), 0)
    assert next(iter(found.values())).all()


@pytest.mark.parametrize("name", ["timm/test_convnext", "torchvision:shufflenet_v2_x0_5"])
def test_a_network_that_mixes_channels_otherwise_is_refused(name):
    with pytest.raises(CcbmError, match="cannot follow this network's channels"):
        ChannelGraph(new_network(name, None, False, 32, 32)[0].body, 32)
