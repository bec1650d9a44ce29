"""Each class's weighted sum of its own few rows, and the gradients of those sums."""

import torch
from torch import Tensor
from torch.nn import functional

_GROUP = 10  # Rows of one class that share a matrix product.


class WeightedSums:
    """Class c sums the rows `ids[c]`, by weights that are laid out as `ids` is. A negative id is no row.

    The rows are gathered once for many sums. `embedding_bag` needs no copy, but its gradient is slow on AMD's CPUs.
    """

    def __init__(self, ids: Tensor) -> None:
        self._shape, counts = ids.shape, (ids >= 0).sum(dim=1)
        self._slots, self._ids = (ids >= 0).flatten().nonzero()[:, 0], ids[ids >= 0]
        groups = (counts + _GROUP - 1) // _GROUP
        self._classes, self._group_classes = torch.repeat_interleave(counts), torch.repeat_interleave(groups)
        padding = _GROUP * groups - counts
        self._places = torch.arange(len(self._ids)) + (padding.cumsum(0) - padding)[self._classes]

    def hold(self, rows: Tensor) -> None:
        """Use these rows until the next call."""
        self._row_count, self._rows = len(rows), functional.embedding(self._in_groups(self._ids), rows)

    def __call__(self, weights: Tensor) -> Tensor:
        parts = (self._in_groups(weights.take(self._slots))[:, None] @ self._rows)[:, 0]
        return torch.zeros(len(weights), parts.shape[1]).index_add_(0, self._group_classes, parts)

    def weight_gradient(self, to_sums: Tensor) -> Tensor:
        products = to_sums.index_select(0, self._group_classes)[:, None] @ self._rows.mT
        return torch.zeros(self._shape).put_(self._slots, products.take(self._places))

    def row_gradient(self, to_sums: Tensor, weights: Tensor) -> Tensor:
        shares = weights.take(self._slots)[:, None] * to_sums[self._classes]
        return torch.zeros(self._row_count, to_sums.shape[1]).index_add_(0, self._ids, shares)

    def _in_groups(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self._group_classes), _GROUP).put_(self._places, values)
