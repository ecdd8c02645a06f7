import pytest
import torch
from torch import nn

from privfed import InputError
from privfed.models.building import build_model, seeded_torch
from privfed.models.catalogue import MODELS
from privfed.models.checks import check_model
from privfed.models.networks.generic import GenericNetwork
from privfed.tasks.classification import Classification, cross_entropy

TASK = Classification(3)


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [("convnet", (3, 32, 32), 320_010), ("alexnet", (3, 32, 32), 1_872_202), ("convnet-small", (1, 8, 8), 3_194)],
)
def test_parameter_counts_are_the_published_ones(name, shape, count):
    assert sum(parameter.numel() for parameter in build_model(name, shape, 10, 0).parameters()) == count


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 13)])
@pytest.mark.parametrize("name", MODELS)
def test_built_in_models_pass_the_checks(name, shape):
    model = build_model(name, shape, 7, 0)
    check_model(model, shape, 7)
    assert model(torch.zeros(2, *shape)).shape == (2, 7)


def test_building_is_seeded_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (next(build_model("mlp", (4,), 2, seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_flat_images_are_refused_with_both_shapes():
    with pytest.raises(InputError, match=r"\(n, channels, height, width\).*found \(n, 784\)"):
        build_model("convnet", (784,), 10, 0)


class OwnBatchNorm(nn.BatchNorm2d):
    pass


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Remember(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += x.mean()
        return x


def around(layer):
    return nn.Sequential(nn.Conv2d(1, 2, 1), layer, nn.Flatten(), nn.Linear(32, 3))


@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm2d(2),
        nn.BatchNorm2d(2, affine=False),
        nn.BatchNorm2d(2).requires_grad_(False).eval(),
        OwnBatchNorm(2, track_running_stats=False),
        nn.InstanceNorm2d(2, track_running_stats=True),
        Centre(),
        Remember(),
    ],
)
def test_layers_that_break_dp_are_refused_by_name(layer):
    with pytest.raises(InputError, match=rf"'1' \({type(layer).__name__}\)|'1.seen'"):
        check_model(around(layer), (1, 4, 4), 3)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.ReLU(inplace=True), nn.LayerNorm(4), nn.InstanceNorm2d(2)])
def test_harmless_layers_get_per_record_gradients(layer):
    check_model(around(layer), (1, 4, 4), 3)
    network, x, y = GenericNetwork(around(layer), TASK), torch.randn(3, 1, 4, 4), torch.arange(3)
    network.check_record_gradients(x, y)
    assert (network.record_gradients(network.initial_weights[None], x[None], y[None]).norms() > 1e-3).all()


class Bypass(nn.Module):
    """Opacus does not see a weight that is used outside its layer."""

    def __init__(self, only_on_zeros=False):
        super().__init__()
        self.first, self.second, self.only_on_zeros = nn.Linear(4, 4), nn.Linear(4, 3), only_on_zeros

    def forward(self, x):
        return self.second(self.first(x[:, 0]) if self.only_on_zeros and x.all() else x[:, 0] @ self.first.weight)


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.recurrent, self.head = nn.LSTM(4, 5, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.recurrent(self.attention(x))[0][:, -1])


@pytest.mark.parametrize("kind", [Bypass, Sequence])
@pytest.mark.parametrize("own_loss", [False, True])
def test_a_model_that_opacus_gets_wrong_has_the_right_per_record_gradients(kind, own_loss):
    with seeded_torch(0):
        network, x, y = GenericNetwork(kind(), TASK), torch.randn(1, 3, 2, 4), torch.arange(3)[None]
    network.check_record_gradients(x[0], y[0])
    weights, loss = network.initial_weights[None], lambda outputs: cross_entropy(outputs.logits, y)
    found = network.record_gradients(weights, x, y, loss if own_loss else None)
    for picked in torch.eye(3)[:, None]:
        assert torch.allclose(found.weighted_sum(picked), network.gradient_sum(weights, x, y, picked), atol=1e-5)
    assert network.derivative_along(weights, weights, x, lambda outputs: outputs.logits).isfinite().all()


def test_a_fault_of_opacus_that_only_real_inputs_show_is_refused():
    with pytest.raises(InputError, match=r"first\.weight"):
        GenericNetwork(Bypass(only_on_zeros=True), TASK).check_record_gradients(torch.eye(4)[:3, None], torch.arange(3))


def test_lazy_layers_get_their_shapes(tmp_path):
    (tmp_path / "lazy.py").write_text("from torch import nn\ndef make(): return nn.LazyLinear(3)\n")
    assert build_model(f"{tmp_path}/lazy.py:make", (7,), 3, 0).weight.shape == (3, 7)
