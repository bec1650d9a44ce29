"""Each class's weighted sum of its own few rows, and the gradients of those sums."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ccbm.cbm.large_arrays import row_blocks

_GROUP = 10  # Rows of one class that share a matrix product.
_MOST_GATHERED = 2**24  # Values that are kept from sum to sum.


class WeightedSums:
    """Class c sums the rows `ids[c]`, by weights that are laid out as `ids` is. A negative id is no row.

    The rows are gathered once for many sums or, where that would take much memory, block by block for each.
    `embedding_bag` needs no copy, but its gradient is slow on AMD's CPUs.
    """

    def __init__(self, ids: Tensor) -> None:
        self._shape, counts = ids.shape, (ids >= 0).sum(dim=1)
        self._slots, self._ids = (ids >= 0).flatten().nonzero()[:, 0], ids[ids >= 0]
        groups = (counts + _GROUP - 1) // _GROUP
        self._classes, self._group_classes = torch.repeat_interleave(counts), torch.repeat_interleave(groups)
        padding = _GROUP * groups - counts
        self._places = torch.arange(len(self._ids)) + (padding.cumsum(0) - padding)[self._classes]
        self._group_ids = self._in_groups(self._ids)

    def hold(self, rows: Tensor) -> None:
        """Use these rows until the next call."""
        is_small = self._group_ids.numel() * rows.shape[1] <= _MOST_GATHERED
        self._rows, self._gathered = rows, functional.embedding(self._group_ids, rows) if is_small else None

    def __call__(self, weights: Tensor) -> Tensor:
        grouped, sums = self._in_groups(weights.take(self._slots)), torch.zeros(len(weights), self._rows.shape[1])
        for groups, rows in self._blocks():
            sums.index_add_(0, self._group_classes[groups], (grouped[groups, None] @ rows)[:, 0])
        return sums

    def weight_gradient(self, to_sums: Tensor) -> Tensor:
        products = torch.empty(self._group_ids.shape)
        for groups, rows in self._blocks():
            products[groups] = (to_sums.index_select(0, self._group_classes[groups])[:, None] @ rows.mT)[:, 0]
        return torch.zeros(self._shape).put_(self._slots, products.take(self._places))

    def row_gradient(self, to_sums: Tensor, weights: Tensor) -> Tensor:
        shares = weights.take(self._slots)[:, None] * to_sums[self._classes]
        return torch.zeros(len(self._rows), to_sums.shape[1]).index_add_(0, self._ids, shares)

    def _blocks(self) -> Iterator[tuple[slice, Tensor]]:
        if self._gathered is not None:
            yield slice(None), self._gathered
            return
        for groups in row_blocks(len(self._group_ids), _GROUP * self._rows.shape[1]):
            yield groups, functional.embedding(self._group_ids[groups], self._rows)

    def _in_groups(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self._group_classes), _GROUP).put_(self._places, values)
