"""GEM, MIR and DER. Each turns the loss on a batch of new examples into the gradient to follow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils import parameters_to_vector

from ccbm.core.batches import repeat_if_single
from ccbm.replay.exemplars import Exemplars
from ccbm.settings import ReplaySettings

_GEM_RIDGE = 1e-3  # Keeps the dual problem definite when two tasks' gradients are parallel.


@dataclass(frozen=True)
class Rehearsal:
    """What a replay method works with. The tensors are those of `Exemplars`, with `inputs` as `model` takes them."""

    model: nn.Module
    inputs: Tensor
    labels: Tensor
    tasks: Tensor
    logits: Tensor
    settings: ReplaySettings
    batch_size: int
    rate: float
    generator: torch.Generator

    def draw(self, count: int) -> Tensor:
        return torch.randperm(len(self.labels), generator=self.generator)[:count].to(self.labels.device)

    def loss(self, rows: Tensor) -> Tensor:
        rows = repeat_if_single(rows)
        return cross_entropy(self.model(self.inputs[rows]), self.labels[rows])


def gem(rehearsal: Rehearsal, loss: Tensor) -> None:
    """Gradient Episodic Memory (Lopez-Paz and Ranzato 2017): follow no gradient that raises an old task's loss."""
    parameters = [parameter for parameter in rehearsal.model.parameters() if parameter.requires_grad]

    def flat_gradient(value: Tensor) -> Tensor:
        return parameters_to_vector(
            piece.contiguous() for piece in torch.autograd.grad(value, parameters, materialize_grads=True)
        )

    gradient = flat_gradient(loss)
    task_gradients = [
        flat_gradient(rehearsal.loss(torch.where(rehearsal.tasks == task)[0]))
        for task in sorted(set(rehearsal.tasks.tolist()))
    ]
    projected = project_gradient(gradient, torch.stack(task_gradients), rehearsal.settings.gem_margin)
    for parameter, piece in zip(parameters, torch.split(projected, [p.numel() for p in parameters]), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(piece.view(parameter.shape))


def project_gradient(gradient: Tensor, task_gradients: Tensor, margin: float) -> Tensor:
    """Return the nearest vector to `gradient` whose product with each of T x P `task_gradients` is 0 or more.

    It is `gradient + v @ task_gradients` for the v >= `margin` that makes it shortest, so a margin also favours
    old tasks.
    """
    products = (task_gradients @ gradient).double().cpu().numpy()
    if (products >= 0).all():
        return gradient
    gram = (task_gradients @ task_gradients.T).double().cpu().numpy()
    gram += _GEM_RIDGE * np.diag(gram.diagonal() + 1e-12)
    cholesky = np.linalg.cholesky(gram)
    extra, _ = nnls(cholesky.T, -np.linalg.solve(cholesky, products + margin * gram.sum(axis=1)))
    return gradient + torch.as_tensor(extra + margin).to(task_gradients) @ task_gradients


def mir(rehearsal: Rehearsal, loss: Tensor) -> None:
    """Maximally Interfered Retrieval (Aljundi et al. 2019): replay the examples that the step would harm most."""
    torch.autograd.backward(loss)
    torch.autograd.backward(rehearsal.loss(retrieve_interfered(rehearsal)))


def retrieve_interfered(rehearsal: Rehearsal) -> Tensor:
    """Return those of a random draw of examples whose loss rises most under one step along the present gradient."""
    model = rehearsal.model
    rows = rehearsal.draw(rehearsal.settings.mir_candidates)
    inputs = rehearsal.inputs[rows]
    labels = rehearsal.labels[rows]
    was_training = model.training
    model.eval()
    with torch.no_grad():
        stepped = {name: p - rehearsal.rate * p.grad for name, p in model.named_parameters() if p.grad is not None}
        stepped_losses = cross_entropy(torch.func.functional_call(model, stepped, (inputs,)), labels, reduction="none")
        rises = stepped_losses - cross_entropy(model(inputs), labels, reduction="none")
    model.train(was_training)
    # At most half, or a small memory would be replayed whole and nothing retrieved.
    return rows[rises.topk(min(rehearsal.batch_size, max(len(rows) // 2, min(len(rows), 2)))).indices]


def der(rehearsal: Rehearsal, loss: Tensor) -> None:
    """Dark Experience Replay (Buzzega et al. 2020): match old examples' stored logits and, as DER++, their labels."""
    rows = rehearsal.draw(rehearsal.batch_size)
    settings = rehearsal.settings
    logits = rehearsal.model(rehearsal.inputs[rows])
    logit_loss = mse_loss(logits, rehearsal.logits[rows])
    label_loss = cross_entropy(logits, rehearsal.labels[rows])
    torch.autograd.backward(loss + settings.der_logits * logit_loss + settings.der_labels * label_loss)


METHODS: dict[str, Callable[[Rehearsal, Tensor], None]] = {"gem": gem, "mir": mir, "der": der}


@dataclass(frozen=True)
class StepOptions:
    """The training loop's batch size, learning rate and random generator, which a replay method shares."""

    batch_size: int
    rate: float
    generator: torch.Generator


def make_backward(
    method: str | None,
    exemplars: Exemplars | None,
    model: nn.Module,
    classes: int,
    settings: ReplaySettings,
    step: StepOptions,
) -> Callable[[Tensor], None]:
    """Return the function that fills `model`'s gradients from a batch's loss.

    Without a method or examples, that is plain backpropagation.
    """
    if method is None or exemplars is None:
        return torch.autograd.backward
    device = next(model.parameters()).device
    rehearsal = Rehearsal(
        model,
        inputs=torch.tensor(exemplars.inputs, device=device),
        labels=torch.tensor(exemplars.labels, device=device),
        tasks=torch.tensor(exemplars.tasks, device=device),
        logits=torch.tensor(exemplars.logits_over(classes), device=device),
        settings=settings,
        batch_size=step.batch_size,
        rate=step.rate,
        generator=step.generator,
    )
    return partial(METHODS[method], rehearsal)
