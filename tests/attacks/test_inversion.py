import math

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from attacks.inversion import invert_by_cosine, invert_linear_layer, psnr, recover_labels
from attacks.inversion.surrogate import GuidingReLU
from privfed.models.building import build_model

DIGITS = load_digits()
X = (torch.tensor(DIGITS.images[:, None], dtype=torch.float32) / 16 - 0.3) / 0.38
Y = torch.tensor(DIGITS.target)
BOUNDS = (-0.3 / 0.38, 0.7 / 0.38)


def model_named(name):
    return build_model(name, (1, 8, 8), 10, seed=0)


def gradients(model, x, y, noise=0.0):
    """Of each batch x[target], clipped to norm 1 and noised."""
    rows = [
        torch.autograd.grad(nn.functional.cross_entropy(model(a), b), model.parameters())
        for a, b in zip(x, y, strict=True)
    ]
    stacked = {name: torch.stack(parts) for (name, _), *parts in zip(model.named_parameters(), *rows, strict=True)}
    if not noise:
        return stacked
    norms, generator = (
        sum(g.flatten(1).square().sum(1) for g in stacked.values()).sqrt(),
        torch.Generator().manual_seed(0),
    )
    return {
        name: (g.flatten(1) / norms[:, None]).view_as(g) + noise * torch.randn(g.shape, generator=generator)
        for name, g in stacked.items()
    }


def score(found, count):
    return sum(psnr(X[i : i + 1], found[i].view(1, 1, 8, 8), 1 / 0.38)[0] for i in range(count)) / count


def start(count):
    return torch.randn(count, 1, 1, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("noise", "least", "most"), [(0, 100, 120), (1e-9, 100, 120), (1, 0, 11)])
def test_analytic_inversion_beats_clipping_and_not_noise(noise, least, most):
    found = gradients(model_named("mlp"), X[:4, None], Y[:4, None], noise)
    assert least <= score(invert_linear_layer(found["1.weight"], found["1.bias"]), 4) <= most


def test_a_zero_gradient_inverts_to_zeros():
    assert invert_linear_layer(torch.zeros(3, 2), torch.zeros(3)).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["3.bias", "3.weight"])
def test_one_label_is_recovered_unless_there_is_noise(name):
    def hits(noise):
        found = gradients(model_named("mlp"), X[:40, None], Y[:40, None], noise)[name]
        return sum(int(recover_labels(gradient)) == label for gradient, label in zip(found, Y, strict=False))

    assert hits(0) == 40
    assert hits(3) < 12


@pytest.mark.parametrize("with_public_data", [False, True])
def test_repeated_labels_are_recovered(with_public_data):
    model, rows = model_named("mlp"), torch.cat([(Y == 2).nonzero()[:5, 0], (Y == 7).nonzero()[:3, 0]])
    means = model(X[1000:]).softmax(1).mean(0).detach() if with_public_data else None
    assert (
        recover_labels(gradients(model, X[None, rows], Y[None, rows])["3.bias"][0], 8, means).tolist()
        == [2] * 5 + [7] * 3
    )


@pytest.mark.parametrize(("noise", "least", "most"), [(0, 25, 120), (1, 0, 11)])
def test_cosine_inversion_through_a_convnet(noise, least, most):
    model = model_named("convnet-small")
    observed = gradients(model, X[:3, None], Y[:3, None], noise)
    assert least <= score(invert_by_cosine(model, observed, Y[:3, None], start(3), BOUNDS, steps=400).inputs, 3) <= most


def test_the_true_input_has_no_matching_loss():
    model = model_named("convnet-small")
    found = invert_by_cosine(
        model, gradients(model, X[None, :2], Y[None, :2]), Y[None, :2], X[None, :2], (-9, 9), steps=0
    )
    assert float(found.matching_loss) == pytest.approx(0, abs=1e-5)


def test_the_best_finite_iterate_survives_a_nan():
    class FailsLater(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * (math.nan if self.calls > 20 else 1)

    model = nn.Sequential(FailsLater(), *model_named("mlp"))
    found = invert_by_cosine(model, gradients(model, X[None, :1], Y[None, :1]), Y[None, :1], start(1), BOUNDS, steps=40)
    assert found.met_nan.all()
    assert found.inputs.isfinite().all()
    assert found.matching_loss < 0.5


def test_the_guiding_relu_keeps_value_and_slope():
    x = torch.linspace(-2, 2, 8, requires_grad=True)
    y = GuidingReLU()(x)
    assert torch.equal(y, x.relu())
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], (x > 0).float())


def test_psnr_ignores_units_and_order():
    assert psnr(X[:1], X[10:11], 1 / 0.38) == pytest.approx(psnr(X[:1] * 0.38 + 0.3, X[10:11] * 0.38 + 0.3, 1))
    assert psnr(X[:2], X[[1, 0]], 1).tolist() == [120, 120]
    assert psnr([[0.0, 0]], [[0.1, 0.1]], 1) == pytest.approx([20])
