"""Train a whole network on one task: equations 2 and 3, or a baseline's loss."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, log_softmax

from ccbm.controller.network import Network
from ccbm.controller.state import NetworkImages, NetworkState
from ccbm.controller.strategies import NetworkStrategy
from ccbm.controller.subnetworks import frozen_masks, hold_frozen
from ccbm.core.batches import Batches, repeat_if_single, seed_torch
from ccbm.core.progress import OnProgress, track_progress
from ccbm.errors import CcbmError
from ccbm.replay.exemplars import add_exemplars, balanced_sample
from ccbm.replay.methods import StepOptions, make_backward
from ccbm.settings import ControllerSettings, Settings

Tensors = dict[str, Tensor]

_TEMPERATURE = 2.0
_SI_DAMPING = 0.001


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
    controller = settings.controller
    device = network.mean.device
    generator = torch.Generator().manual_seed(seed)
    previous_state = earlier or NetworkState({})
    pixels = torch.from_numpy(images.pixels)
    labels = torch.tensor(images.labels, device=device)
    penalty = _Penalty(network, earlier, images, strategy, controller)
    path_integral = None
    if strategy.baseline == "si":
        path_integral = PathIntegral(penalty.parameters, penalty.start, penalty.importance, controller.si)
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
        network.train()
        trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = _make_optimiser(trainable, controller)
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
        new_importance = fisher(network, ((pixels[batch], labels[batch]) for batch in one_epoch))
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
        self._network = network
        self._strategy = strategy
        self._settings = settings
        self._is_later_task = earlier is not None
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
        strategy = self._strategy
        settings = self._settings
        total = logits.new_zeros(())
        if strategy.sparse:
            total = total + settings.sparsity * group_sparsity(self._network.body)
        if strategy.pull and self._is_later_task:
            total = total + settings.pull * head_distance(self.parameters, self.start)
        if self.importance:
            strength = settings.ewc if strategy.baseline == "ewc" else settings.si
            total = total + strength * weighted_distance(self.parameters, self.start, self.importance)
        if self._old_logits is not None:
            total = total + settings.lwf * distillation(logits, self._old_logits[batch].to(logits.device))
        return total


def group_sparsity(body: nn.Module) -> Tensor | int:
    """Return the L2,1 norm: the sum of the lengths of all filters, each the link from one unit to another."""
    weights = (module.weight for module in body.modules() if isinstance(module, nn.Conv2d))
    return sum(torch.linalg.vector_norm(weight, dim=(2, 3)).sum() for weight in weights if weight.requires_grad)


def head_distance(parameters: Tensors, start: Tensors) -> Tensor:
    """Return equation 3's Frobenius norm, which is not squared, over the head's weights and biases."""
    moves = [(parameters[name] - start[name]).flatten() for name in ("head.weight", "head.bias")]
    distance: Tensor = torch.linalg.vector_norm(torch.cat(moves))
    return distance


def weighted_distance(parameters: Tensors, start: Tensors, importance: Tensors) -> Tensor | int:
    """Return half the squared distance from `start`, with each entry weighted by its importance."""
    return sum((weights * (parameters[name] - start[name]).square()).sum() / 2 for name, weights in importance.items())


def distillation(logits: Tensor, old_logits: Tensor) -> Tensor:
    """Return the loss of Learning without Forgetting (Li and Hoiem 2017), on the old classes' logits."""
    new_log_probs = log_softmax(logits[:, : old_logits.shape[1]] / _TEMPERATURE, dim=1)
    old_log_probs = log_softmax(old_logits / _TEMPERATURE, dim=1)
    return kl_div(new_log_probs, old_log_probs, reduction="batchmean", log_target=True)


def fisher(network: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensors:
    """Return EWC's importances (Kirkpatrick et al. 2017) as Avalanche does: the mean square of batches' gradients."""
    network.eval()
    parameters = dict(network.named_parameters())
    count = 0
    totals = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
    for pixels, labels in batches:
        gradients = torch.autograd.grad(
            cross_entropy(network(pixels), labels), [*parameters.values()], materialize_grads=True
        )
        for total, gradient in zip(totals.values(), gradients, strict=True):
            total.addcmul_(gradient, gradient)
        count += 1
    return {name: total / count for name, total in totals.items()}


class PathIntegral:
    """Synaptic Intelligence's importances (Zenke et al. 2017): how far each entry's moves lowered the task's loss."""

    def __init__(self, parameters: Tensors, start: Tensors, importance: Tensors, strength: float) -> None:
        self._parameters = parameters
        self._start = start
        self._importance = importance
        self._strength = strength
        self._previous = {name: tensor.clone() for name, tensor in start.items()}
        self._sums = {name: torch.zeros_like(tensor) for name, tensor in start.items()}

    @torch.no_grad()
    def add_step(self) -> None:
        """Add one step to the integral, without the penalty's own share of the gradient.

        Call it after the optimiser's step, while the gradients are there.
        """
        for name, parameter in self._parameters.items():
            gradient = parameter.grad
            if gradient is not None:
                if name in self._importance:
                    moved = self._previous[name] - self._start[name]
                    gradient = gradient - self._strength * self._importance[name] * moved
                self._sums[name].addcmul_(gradient, self._previous[name] - parameter)
                self._previous[name].copy_(parameter)

    def importances(self) -> Tensors:
        """Return the importances, doubled, since this method's penalty lacks the half of `weighted_distance`."""
        moved = {name: (last - self._start[name]).square() for name, last in self._previous.items()}
        return {name: 2 * total.clamp(min=0) / (moved[name] + _SI_DAMPING) for name, total in self._sums.items()}
