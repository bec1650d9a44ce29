import torch
from torch.nn import functional

from ccbm.cbm.strategies.anchored.optimisers import RowDescent


def test_rows_on_a_leash_settle_along_their_gradients_however_weak():
    pulls = torch.randn(2, 50, generator=torch.Generator().manual_seed(0)) * torch.tensor([[1e-4], [1e2]])
    rows = torch.zeros(2, 50)
    optimiser = RowDescent(rows, 0.15)
    for _ in range(16):
        optimiser.step(-pulls, 1)
        rows.copy_(rows.renorm(2, 0, 0.25))
    torch.testing.assert_close(rows, 0.25 * functional.normalize(pulls))
