"""Train a whole network on one task: equations 2 and 3, or a baseline's loss."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ccbm.controller import penalties
from ccbm.controller.freezing import frozen_masks, hold_frozen
from ccbm.controller.network import Network
from ccbm.controller.penalties import Tensors
from ccbm.controller.state import NetworkImages, NetworkState
from ccbm.controller.strategies import NetworkStrategy
from ccbm.core.batches import Batches, repeat_if_single, seed_torch
from ccbm.core.progress import OnProgress, track_progress
from ccbm.errors import CcbmError
from ccbm.replay.exemplars import add_exemplars, balanced_sample
from ccbm.replay.methods import StepOptions, make_backward
from ccbm.settings import ControllerSettings, Settings


def train_network(
    network: Network,
    earlier: NetworkState | None,
    images: NetworkImages,
    strategy: NetworkStrategy,
    settings: Settings,
    seed: int,
    on_progress: OnProgress,
) -> NetworkState:
    """Train `network` in place. Its head must have the new classes already. The result freezes what `earlier` does."""
    controller, device, generator = settings.controller, network.mean.device, torch.Generator().manual_seed(seed)
    previous_state = earlier or NetworkState({})
    pixels, labels = torch.from_numpy(images.pixels), torch.tensor(images.labels, device=device)
    penalty = _Penalty(network, earlier, images, strategy, controller)
    path_integral = (
        penalties.PathIntegral(penalty.parameters, penalty.start, penalty.importance, controller.si)
        if strategy.baseline == "si"
        else None
    )
    classes = len(network.head["bias"])
    backward = make_backward(
        strategy.replay,
        previous_state.exemplars,
        network,
        classes,
        settings.replay,
        StepOptions(controller.batch_size, controller.rate, generator),
    )
    batches = Batches(len(labels), controller.batch_size, controller.epochs)
    masks = frozen_masks(network.body, previous_state.frozen, strategy.freeze) if strategy.freeze else {}
    with (
        seed_torch(seed, device),
        hold_frozen(network.body, masks) as restore,
        track_progress(on_progress, "Training the network", len(batches), "steps", device.type) as on_step,
    ):
        optimiser = _make_optimiser(
            [parameter for parameter in network.train().parameters() if parameter.requires_grad], controller
        )
        for batch in batches.shuffle(generator):
            batch = repeat_if_single(batch)
            logits = network(pixels[batch])
            loss = cross_entropy(logits, labels[batch]) + penalty(logits, batch)
            if not loss.isfinite():
                raise CcbmError("Training diverged, so nothing was saved. Lower rate under [controller] in ccbm.toml.")
            optimiser.zero_grad()
            backward(loss)
            optimiser.step()
            restore()
            if path_integral:
                path_integral.add_step()
            on_step()
    new_importance = path_integral.importances() if path_integral else {}
    if strategy.baseline == "ewc":
        one_epoch = replace(batches, fewest_epochs=1).shuffle(generator)
        new_importance = penalties.fisher(network, ((pixels[batch], labels[batch]) for batch in one_epoch))
    importance = {name: (gain + penalty.importance.get(name, 0)).cpu().numpy() for name, gain in new_importance.items()}
    exemplars = None
    if strategy.replay:
        rows = balanced_sample(images.labels, settings.replay.examples_per_task, seed)
        exemplar_pixels = images.pixels[rows]
        exemplars = add_exemplars(
            previous_state.exemplars, exemplar_pixels, images.labels[rows], network.logits(exemplar_pixels)
        )
    return NetworkState(network.weights(), previous_state.frozen, importance, exemplars)


def _make_optimiser(parameters: list[torch.nn.Parameter], settings: ControllerSettings) -> torch.optim.Optimizer:
    if settings.optimiser == "sgd":
        return torch.optim.SGD(parameters, lr=settings.rate, momentum=0.9, weight_decay=settings.weight_decay)
    return torch.optim.Adam(parameters, lr=settings.rate, weight_decay=settings.weight_decay, fused=True)


class _Penalty:
    """What a strategy adds to a batch's cross-entropy. On the first task, that is the sparsity at most."""

    def __init__(
        self,
        network: Network,
        earlier: NetworkState | None,
        images: NetworkImages,
        strategy: NetworkStrategy,
        settings: ControllerSettings,
    ) -> None:
        self._network, self._strategy, self._settings, self._is_later_task = (
            network,
            strategy,
            settings,
            earlier is not None,
        )
        self.parameters: Tensors = dict(network.named_parameters())
        self.start = {name: parameter.detach().clone() for name, parameter in self.parameters.items()}
        self.importance: Tensors = {}
        for name, stored in earlier.importance.items() if earlier else []:
            padding = [(0, len(self.start[name]) - len(stored)), *[(0, 0)] * (stored.ndim - 1)]  # The head has grown.
            self.importance[name] = torch.tensor(np.pad(stored, padding), device=network.mean.device)
        self._old_logits = None
        if earlier and strategy.baseline == "lwf":
            self._old_logits = torch.tensor(network.logits(images.pixels)[:, : len(earlier.weights["head.bias"])])

    def __call__(self, logits: Tensor, batch: Tensor) -> Tensor:
        strategy, settings, total = self._strategy, self._settings, logits.new_zeros(())
        if strategy.sparse:
            total = total + settings.sparsity * penalties.group_sparsity(self._network.body)
        if strategy.pull and self._is_later_task:
            total = total + settings.pull * penalties.head_distance(self.parameters, self.start)
        if self.importance:
            strength = settings.ewc if strategy.baseline == "ewc" else settings.si
            total = total + strength * penalties.weighted_distance(self.parameters, self.start, self.importance)
        if self._old_logits is not None:
            total = total + settings.lwf * penalties.distillation(logits, self._old_logits[batch].to(logits.device))
        return total
