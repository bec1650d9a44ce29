from dataclasses import replace

import numpy as np
import pytest
import torch

from ccbm.controller.strategies import NETWORK_STRATEGIES
from ccbm.controller.subnetworks import ChannelGraph, frozen_masks, hold_frozen
from ccbm.controller.training import distillation, group_sparsity, train_network
from ccbm.core.progress import silent
from ccbm.settings import Settings
from tests.support.networks import small_network, task_images

FIRST, SECOND = task_images([0, 1]), task_images([2, 3])
UNITS = np.arange(12) < 2


def two_tasks(name, tau=0.3, device="cpu", **own):
    """The network, and its state after each task. Units 0 and 1 are taken to have concepts."""
    settings = Settings.model_validate({"controller": {"epochs": 12, "batch_size": 16, "rate": 0.01} | own})
    network, strategy = small_network().to(device), NETWORK_STRATEGIES[name]
    network.add_classes(2)
    first = train_network(network, None, FIRST, strategy, settings, 1, silent)
    first = replace(first, frozen=ChannelGraph(network.body, 8).subnetwork(UNITS, tau))
    network.add_classes(2)
    return network, first, train_network(network, first, SECOND, strategy, settings, 2, silent)


def accuracy(network, images):
    return (network.logits(images.pixels).argmax(axis=1) == images.labels).mean()


def moved(first, second, prefix):
    pairs = [
        (old, second.weights[name][: len(old)])
        for name, old in first.weights.items()
        if name.startswith(prefix) and name.endswith("weight")
    ]
    return sum(np.square(new - old).sum() for old, new in pairs)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize("name", ["freeze-all", "freeze-part", "freeze-all-gem", "freeze-part-mir"])
def test_frozen_weights_stay_bit_for_bit_under_momentum_and_weight_decay(name, optimiser):
    network, first, second = two_tasks(name, tau=0.9, optimiser=optimiser, weight_decay=0.01)
    masks = frozen_masks(network.body, first.frozen, NETWORK_STRATEGIES[name].freeze)
    partly = 0
    for key, mask in masks.items():
        before, after = first.weights[f"body.{key}"], second.weights[f"body.{key}"]
        held = np.broadcast_to(mask.numpy(), before.shape)
        assert before[held].tobytes() == after[held].tobytes()
        assert held.all() or (before[~held] != after[~held]).mean() > 0.9
        partly += not held.all()
    assert partly >= 4
    assert {"b1.weight", "b1.bias", "b_norm.weight", "b_norm.running_mean", "b_norm.running_var"} <= set(masks)
    assert all(parameter.requires_grad for parameter in network.parameters())


@pytest.mark.parametrize(("name", "kept"), [("freeze-part", True), ("no-freeze", False)])
def test_a_unit_whose_whole_subnetwork_is_frozen_answers_as_before(name, kept):
    network, first, _ = two_tasks(name, tau=0)
    after = network.activations(FIRST.pixels)
    network.body.load_state_dict({k[5:]: torch.tensor(v) for k, v in first.weights.items() if k.startswith("body.")})
    before = network.activations(FIRST.pixels)
    assert np.array_equal(before[:, UNITS], after[:, UNITS]) == kept
    assert not np.allclose(before[:, ~UNITS], after[:, ~UNITS])


def test_a_frozen_unit_trains_on_its_stored_statistics():
    network, pixels = small_network(), torch.tensor(SECOND.pixels)
    expected = network.eval().feature_map(pixels)
    with hold_frozen(
        network.body, frozen_masks(network.body, ChannelGraph(network.body, 8).subnetwork(UNITS, 0), "part")
    ):
        training = network.train().feature_map(pixels)
    torch.testing.assert_close(training[:, :2], expected[:, :2])
    assert not torch.allclose(training[:, 2:], expected[:, 2:])


def test_the_l21_penalty_sums_the_filters_lengths_and_thins_them_out():
    body = small_network().body
    weights = [module.weight.detach() for module in (body.stem, body.a1, body.a2, body.b1, body.skip)]
    expected = sum(weight.square().sum(dim=(2, 3)).sqrt().sum() for weight in weights)
    torch.testing.assert_close(group_sparsity(body).detach(), expected)
    plain, sparse = (two_tasks(name, sparsity=0.01)[1].weights["body.a1.weight"] for name in ("finetune", "no-freeze"))
    assert (np.abs(sparse).sum(axis=(2, 3)) > 0.2).mean() < 0.2 < 0.9 < (np.abs(plain).sum(axis=(2, 3)) > 0.2).mean()


def test_the_pull_holds_the_head_and_its_ablation_does_not():
    pulled, free = (moved(*two_tasks(name, pull=20)[1:], "head") for name in ("freeze-all", "freeze-all-no-reg"))
    assert pulled < free / 5


@pytest.mark.parametrize("name", ["ewc", "si"])
def test_importances_hold_the_weights_that_mattered(name):
    _, first, second = two_tasks(name, ewc=1e6, si=1e3, rate=0.001)
    _, *free = two_tasks("finetune", rate=0.001)
    assert moved(first, second, "") < moved(*free, "") / 2
    assert second.importance["head.weight"].shape == (4, 12)
    assert (second.importance["body.b1.weight"] >= first.importance["body.b1.weight"]).all()


def test_lwf_keeps_the_old_classes_answers_on_the_new_images():
    def drift(name):
        network, first, _ = two_tasks(name, lwf=5)
        after, earlier = torch.tensor(network.logits(SECOND.pixels)), small_network()
        earlier.add_classes(2)
        earlier.load_state_dict({key: torch.tensor(value) for key, value in first.weights.items()})
        return distillation(after, torch.tensor(earlier.logits(SECOND.pixels)))

    assert drift("lwf") < drift("finetune") / 5


@pytest.mark.parametrize("name", ["gem", "mir"])
def test_replay_saves_the_classes_that_finetuning_forgets(name):
    (replayed, _, state), (plain, *_) = two_tasks(name, epochs=25), two_tasks("finetune", epochs=25)
    assert state.exemplars.inputs.shape == (64, 8, 8, 3)
    assert accuracy(plain, SECOND) == 1
    assert accuracy(replayed, FIRST) > accuracy(plain, FIRST) + 0.4
