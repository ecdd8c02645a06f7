"""The search for a table's rows keeps to its schema, and pools restarts that found the rows in other orders."""

import torch

from attacks.inversion import RowLayout, invert_table

LAYOUT = RowLayout(((1, 4), (4, 6)), torch.tensor([-5.0, *[0] * 5]), torch.tensor([5.0, *[1] * 5]), torch.zeros(6))
ROWS = torch.tensor([[-1.0, 1, 0, 0, 0, 1], [0.5, 0, 0, 1, 1, 0], [2.0, 0, 1, 0, 1, 0]])


def searched(aims, labels):
    """Each restart is drawn to its own rows."""
    noise = torch.rand(1, *aims.shape, generator=torch.Generator().manual_seed(0))
    return invert_table(lambda x: (x - aims).square().sum((1, 2)), LAYOUT, torch.tensor([labels]), noise, 100).inputs[0]


def test_restarts_in_other_orders_outvote_each_ones_error():
    aims = torch.stack([ROWS, ROWS[[1, 2, 0]], ROWS[[2, 1, 0]]])
    aims[0, 0, 0], aims[1, 0, 0], aims[2, 0, 4:] = 1, -2, torch.tensor([0, 1])
    found = searched(aims, [0, 0, 0])
    found = found[found[:, 0].argsort()]
    assert torch.equal(found[:, 1:], ROWS[:, 1:])
    assert torch.allclose(found[:, 0], ROWS[:, 0], atol=0.05)


def test_rows_with_other_labels_are_not_pooled():
    found = searched(torch.stack([ROWS[[0, 1]], ROWS[[1, 0]]]), [0, 1])
    assert torch.allclose(found[:, 0], ROWS[:2, 0].mean(), atol=0.05)
