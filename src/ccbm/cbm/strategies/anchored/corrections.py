"""The loss on photos that a person has put right. They are a class's rare looks, which its Gaussian hardly draws."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ccbm.cbm.strategies.anchored.whitening import WhitenedClasses
from ccbm.cbm.training_task import EmbeddedImages
from ccbm.core.arrays import Floats, unit_length

_WEIGHT = 0.05  # Of one photo, where all samples of one class weigh 1.
_MARGIN = 0.2  # In logits.


class CorrectionLoss:
    """A hinge on each photo's lead over its strongest rival, so a photo that is clearly right pulls no further.

    Class c weighs the rows `ids[c]`, which count through `frozen` and on through the new rows.
    """

    def __init__(self, space: WhitenedClasses, frozen: Floats, ids: Tensor, images: EmbeddedImages) -> None:
        points = np.concatenate([space.means, space.place(unit_length(images.features))])
        self._points = torch.as_tensor(points, dtype=torch.float32)
        self._frozen_scores = torch.as_tensor(space.whiten_rows(frozen) @ points.T, dtype=torch.float32)
        self._ids, self._labels = ids, torch.as_tensor(images.labels)[:, None]

    def gradients(self, weights: Tensor, new_rows: Tensor, shifts: Tensor) -> tuple[Tensor, ...]:
        """Return the gradients of all three. The biases are the sampler's even ones plus `shifts`."""
        inputs = [part.detach().requires_grad_() for part in (weights, new_rows, shifts)]
        with torch.enable_grad():
            return torch.autograd.grad(self._loss(*inputs), inputs)

    def _loss(self, weights: Tensor, new_rows: Tensor, shifts: Tensor) -> Tensor:
        scores = torch.cat([self._frozen_scores, new_rows @ self._points.T])
        sums = functional.embedding_bag(self._ids, scores, per_sample_weights=weights, mode="sum").T
        logits = sums[len(shifts) :] - sums.diagonal() / 2 + shifts
        leads = logits.gather(1, self._labels)[:, 0] - logits.scatter(1, self._labels, -torch.inf).amax(dim=1)
        return _WEIGHT * functional.relu(_MARGIN - leads).sum() / len(shifts)
