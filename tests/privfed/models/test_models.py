import pytest
import torch
from torch import nn

from privfed import InputError
from privfed.models.building import build_model
from privfed.models.catalogue import MODELS
from privfed.models.checks import check_model
from privfed.models.networks.architectures import network_for
from privfed.tasks.classification import Classification

TASK = Classification(3)


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [
        ("convnet", (3, 32, 32), 320_010),
        ("alexnet", (3, 32, 32), 1_872_202),
        ("convnet-small", (1, 8, 8), 3_194),
        ("cnn", (1, 28, 28), 1_663_370),
        ("vgg11", (3, 32, 32), 9_231_114),
        ("resnet8", (3, 32, 32), 78_042),
        ("resnet18", (3, 32, 32), 11_173_962),
        ("mobilenet", (3, 32, 32), 3_217_226),
    ],
)
def test_parameter_counts_are_the_published_ones(name, shape, count):
    assert sum(parameter.numel() for parameter in build_model(name, shape, 10, 0).parameters()) == count


@pytest.mark.parametrize("shape", [(3, 9, 13), pytest.param((1, 28, 28), marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", [pytest.param(own, marks=[pytest.mark.sweep] * own.endswith("-bn")) for own in MODELS])
def test_built_in_models_pass_the_checks(name, shape):
    model = build_model(name, shape, 7, 0)
    check_model(model, shape, 7, is_private=not name.endswith("-bn"))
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
    network, x, y = network_for(around(layer), TASK), torch.randn(1, 3, 1, 4, 4), torch.arange(3)[None]
    assert (network.record_gradients(network.initial_weights[None], x, y).norms() > 1e-3).all()


def test_a_class_that_takes_no_shape_gets_its_defaults_and_the_classes(tmp_path):
    source = "class Net(nn.Linear):\n def __init__(self, width=7, num_classes=10): super().__init__(width, num_classes)"
    (tmp_path / "net.py").write_text(f"from torch import nn\n{source}\n")
    assert build_model(f"{tmp_path}/net.py:Net", (7,), 3, 0).weight.shape == (3, 7)


def test_lazy_layers_get_their_shapes(tmp_path):
    (tmp_path / "lazy.py").write_text("from torch import nn\ndef make(): return nn.LazyLinear(3)\n")
    assert build_model(f"{tmp_path}/lazy.py:make", (7,), 3, 0).weight.shape == (3, 7)
