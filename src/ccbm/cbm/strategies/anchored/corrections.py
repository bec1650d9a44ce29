"""The loss on photos that a person has put right. They are a class's rare looks, which its Gaussian hardly draws."""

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
        points = space.place(unit_length(images.features))
        self._points = torch.as_tensor(points, dtype=torch.float32)
        self._frozen_scores = torch.as_tensor(unit_length(frozen @ space.root) @ points.T, dtype=torch.float32)
        self._ids, self._labels = ids, torch.as_tensor(images.labels)[:, None]

    def __call__(self, weights: Tensor, new_rows: Tensor, biases: Tensor) -> Tensor:
        scores = torch.cat([self._frozen_scores, new_rows @ self._points.T])
        logits = functional.embedding_bag(self._ids, scores, per_sample_weights=weights, mode="sum").T + biases
        leads = logits.gather(1, self._labels)[:, 0] - logits.scatter(1, self._labels, -torch.inf).amax(dim=1)
        return _WEIGHT * functional.relu(_MARGIN - leads).sum() / len(biases)
