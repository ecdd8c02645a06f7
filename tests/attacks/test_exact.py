"""Exact inversion reads a batch from a first layer, and knows when it has."""

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from attacks.inversion import invert_exactly, rectified_first_layer

DIGITS = load_digits()
X, Y = torch.tensor(DIGITS.data, dtype=torch.float32) / 8 - 1, torch.tensor(DIGITS.target)


def inverted(rows, noise=0.0):
    """From a step on clipped gradients, as a difference of float32 weights. With each record's least error."""
    torch.manual_seed(0)
    model, total = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), [0, 0]
    for row in rows:
        own = torch.autograd.grad(nn.functional.cross_entropy(model(X[row]), Y[row]), model.parameters())
        norm = torch.cat([part.flatten() for part in own]).norm()
        total = [before + part / norm for before, part in zip(total, own, strict=False)]
    layer = model[0].weight, model[0].bias
    change = [(w - 0.01 * (g + noise * torch.randn_like(g))) - w for w, g in zip(layer, total, strict=True)]
    found = invert_exactly(layer, change, len(rows))
    return found, (X[rows, None] - found.inputs).abs().amax(2).amin(1)


@pytest.mark.parametrize("rows", [list(range(8)), [3], [0, 1, 2, 2]], ids=["eight", "one", "repeated"])
def test_clipped_records_come_back_exactly(rows):
    found, errors = inverted(rows)
    assert (found.agreement, found.is_low_rank) == (1, True)
    assert errors.max() < 0.01


def test_noise_stops_it_and_it_says_so():
    found, errors = inverted(list(range(8)), noise=0.01)
    assert (found.agreement < 0.9, found.is_low_rank) == (True, False)
    assert errors.min() > 0.5


def test_too_many_records_are_refused():
    layer = torch.ones(4, 9), torch.ones(4)
    with pytest.raises(ValueError, match="fewer records"):
        invert_exactly(layer, layer, 4)


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.first = nn.Linear(16, 2), nn.Linear(64, 16)

    def forward(self, x):
        return self.head(self.first(x).relu_()).softmax(1)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Functional(), "first"),
        (nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 16), nn.ReLU()), None),
        (nn.Sequential(nn.Linear(64, 16), nn.LeakyReLU()), None),
        (nn.Sequential(nn.Linear(64, 16, bias=False), nn.ReLU()), None),
        (nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 16), nn.ReLU()), None),
    ],
)
def test_the_first_layer_is_found_by_what_it_does(model, name):
    assert rectified_first_layer(model, X[:8]) == name
