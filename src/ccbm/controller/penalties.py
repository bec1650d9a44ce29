"""The terms that a strategy adds to the cross-entropy, and the importances that two of them need."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, log_softmax

Tensors = dict[str, Tensor]

_TEMPERATURE = 2.0
_SI_DAMPING = 0.001


def group_sparsity(body: nn.Module) -> Tensor | int:
    """The L2,1 norm: the sum of the lengths of all filters, each the link from one unit to another."""
    weights = (module.weight for module in body.modules() if isinstance(module, nn.Conv2d))
    return sum(torch.linalg.vector_norm(weight, dim=(2, 3)).sum() for weight in weights if weight.requires_grad)


def head_distance(parameters: Tensors, start: Tensors) -> Tensor:
    """Equation 3's Frobenius norm, which is not squared, over the head's weights and biases."""
    moves = [(parameters[name] - start[name]).flatten() for name in ("head.weight", "head.bias")]
    distance: Tensor = torch.linalg.vector_norm(torch.cat(moves))
    return distance


def weighted_distance(parameters: Tensors, start: Tensors, importance: Tensors) -> Tensor | int:
    """Half the squared distance from `start`, with each entry weighted by its importance."""
    return sum((weights * (parameters[name] - start[name]).square()).sum() / 2 for name, weights in importance.items())


def distillation(logits: Tensor, old_logits: Tensor) -> Tensor:
    """Learning without Forgetting (Li and Hoiem 2017): stay close to what the last network said of the old classes."""
    new_log_probs, old_log_probs = (
        log_softmax(values[:, : old_logits.shape[1]] / _TEMPERATURE, dim=1) for values in (logits, old_logits)
    )
    return kl_div(new_log_probs, old_log_probs, reduction="batchmean", log_target=True)


def fisher(network: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensors:
    """EWC's importances (Kirkpatrick et al. 2017), as Avalanche has them: the mean square of batches' gradients."""
    parameters, count = dict(network.eval().named_parameters()), 0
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
        self._parameters, self._start, self._importance, self._strength = parameters, start, importance, strength
        self._previous = {name: tensor.clone() for name, tensor in start.items()}
        self._sums = {name: torch.zeros_like(tensor) for name, tensor in start.items()}

    @torch.no_grad()
    def add_step(self) -> None:
        """Add one step to the integral, without the penalty's own share of the gradient.

        Call it after the optimiser's step, while the gradients are there.
        """
        for name, parameter in self._parameters.items():
            if (gradient := parameter.grad) is not None:
                if name in self._importance:
                    gradient = gradient - self._strength * self._importance[name] * (
                        self._previous[name] - self._start[name]
                    )
                self._sums[name].addcmul_(gradient, self._previous[name] - parameter)
                self._previous[name].copy_(parameter)

    def importances(self) -> Tensors:
        """Return the importances, doubled, since this method's penalty lacks the half of `weighted_distance`."""
        moved = {name: (last - self._start[name]).square() for name, last in self._previous.items()}
        return {name: 2 * total.clamp(min=0) / (moved[name] + _SI_DAMPING) for name, total in self._sums.items()}
