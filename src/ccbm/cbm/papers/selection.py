"""LG-CBM's concept selection module."""

import numpy as np
import torch
from sklearn.covariance import ledoit_wolf
from torch import Tensor
from torch.nn.functional import batch_norm, cross_entropy

from ccbm.cbm.matrices import add_ridge
from ccbm.cbm.papers.gradient_fits import random_rows
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, unit_length
from ccbm.core.batches import Batches
from ccbm.core.progress import OnProgress, track_progress

_RATE = 0.01
_BATCH = 64
_POWER = 5


class Mahalanobis:
    """The candidates' distribution, in the coordinates `vectors @ axes`, where its covariance is diagonal.

    The rotation keeps lengths and products, and spares each step a product with a D x D matrix.
    """

    def __init__(self, candidates: Floats) -> None:
        # Shrunk, since it is singular with fewer candidates than dimensions.
        covariance = add_ridge(ledoit_wolf(candidates.astype(np.float64))[0], 1e-3)
        variances, axes = np.linalg.eigh(covariance)
        self.axes = torch.tensor(axes, dtype=torch.float32)
        self.candidates = torch.tensor(candidates) @ self.axes
        self._precision = torch.tensor(1 / np.maximum(variances, 1e-12), dtype=torch.float32)
        mean = self.candidates.mean(dim=0)
        self._pull = 2 * self._precision * mean
        self._constant = self._precision @ mean**2
        self._baseline = max(float(self.mean_square(self.candidates)), 1.0)

    def _terms(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's length and, at unit length, the quadratic and linear terms of its squared distance."""
        lengths = rows.norm(dim=1)
        return lengths, (rows * rows) @ self._precision / lengths**2, rows @ self._pull / lengths

    def mean_square(self, rows: Tensor) -> Tensor:
        """Return the mean squared distance of K x D `rows`, each scaled to unit length."""
        _, quadratic, linear = self._terms(rows)
        return (quadratic - linear).mean() + self._constant

    def add_gradient(self, rows: Tensor, gradient: Tensor) -> None:
        """Add the gradient of `|m - m0| / m0^5`, with m0 the candidates' own `mean_square`. Autograd is far slower."""
        lengths, quadratic, linear = self._terms(rows)
        side = torch.sign((quadratic - linear).mean() + self._constant - self._baseline)
        weight = side / self._baseline**_POWER / len(rows)
        factors = torch.addr(((linear - 2 * quadratic) / lengths**2)[:, None], 2 / lengths**2, self._precision)
        gradient.addcmul_(factors, rows, value=float(weight)).addr_(-weight / lengths, self._pull)


def select(
    images: EmbeddedImages, candidates: Floats, count: int, epochs: int, seed: int, on_progress: OnProgress
) -> list[int]:
    """Select `count` of K x E unit `candidates`, and return their positions.

    A network of linear (one row a candidate), batch norm and linear learns the task, under cross-entropy
    plus the Mahalanobis loss of its first rows.
    """
    if len(candidates) <= count or len(images) < 2:
        return list(range(min(count, len(candidates))))
    generator = torch.Generator().manual_seed(seed)
    space = Mahalanobis(candidates)
    inputs = torch.tensor(unit_length(images.encoded)) @ space.axes
    labels = torch.tensor(images.labels)
    width = len(candidates)
    classes = int(labels.max()) + 1
    rows = random_rows(width, inputs.shape[1], generator)
    head = random_rows(classes, width, generator)
    scales = torch.ones(width)
    shifts = torch.zeros(width)
    biases = torch.zeros(classes)
    parameters = [tensor.requires_grad_() for tensor in (rows, scales, shifts, head, biases)]
    optimiser = torch.optim.Adam(parameters, lr=_RATE, fused=True)
    batches = Batches(len(labels), _BATCH, epochs)
    with track_progress(on_progress, "Selecting concepts", len(batches), "steps") as on_step:
        for batch in batches.shuffle(generator):
            hidden = batch_norm(inputs[batch] @ rows.T, None, None, scales, shifts, training=True)
            loss = cross_entropy(hidden @ head.T + biases, labels[batch])
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            assert rows.grad is not None
            space.add_gradient(rows.detach(), rows.grad)
            optimiser.step()
            on_step()
    return nearest_unused(rows.detach()[:count].numpy(), space.candidates.numpy())


def nearest_unused(rows: Floats, candidates: Floats) -> list[int]:
    """Give each row in turn the nearest of the unit `candidates` that is left."""
    chosen: list[int] = []
    for closeness in rows @ candidates.T:
        closeness[chosen] = -np.inf
        chosen.append(int(closeness.argmax()))
    return chosen
