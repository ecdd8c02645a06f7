import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from accounting.mechanisms.clipping import Contributed
from privfed.models.adapted import Adapted
from privfed.models.building import build_model, seeded_torch
from privfed.models.networks.architectures import network_for
from privfed.models.networks.dense import DenseNetwork
from privfed.models.networks.parts import Products
from privfed.tasks import Classification
from tests.privfed.models.kinds import CLASSES, KINDS, LOOPED, SHAPE, Free, chain, module_named

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections")
TASK = Classification(CLASSES)
PAPERS = [
    "cnn",
    "resnet8",
    *(pytest.param(name, marks=pytest.mark.sweep) for name in ("vgg11", "resnet18", "mobilenet", "vit-tiny")),
]


def stack_for(network, lanes, records, shape=SHAPE, spread=0.1):
    start = network.initial_weights
    with seeded_torch(1):
        weights = start + spread * torch.randn(lanes, network.size).to(start)
        return weights, torch.randn(lanes, records, *shape).to(start), torch.randint(CLASSES, (lanes, records))


def clipped_sums(gradients, clip, mask=None):
    contributed, everyone = Contributed(gradients), torch.ones_like(gradients.norms(), dtype=torch.bool)
    return contributed.sum(contributed.factors(clip, everyone if mask is None else mask), None)


def by_autograd(module, weights, x, y):
    """Each record's logits and gradient, from torch's own layers and one record at a time."""
    trained, logits, rows = [own for own in module.parameters() if own.requires_grad], [], []
    for own, records, labels in zip(weights, x, y, strict=True):
        vector_to_parameters(own.clone(), trained)
        for record, label in zip(records, labels, strict=True):
            logits.append(module(record[None].clone())[0])
            gradients = torch.autograd.grad(cross_entropy(logits[-1], label), trained, materialize_grads=True)
            rows.append(torch.cat([gradient.to_dense().flatten() for gradient in gradients]))
    return torch.stack(logits).detach().unflatten(0, y.shape), torch.stack(rows).unflatten(0, y.shape)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).norm() <= 1e-9 * expected.norm()


def assert_equals_autograd(network, module, weights, x, y):
    logits, rows = by_autograd(module, weights, x, y)
    norms, mask = rows.norm(dim=2), torch.arange(y.numel()).view(y.shape) != 1
    clip, gradients = float(norms.median()), network.record_gradients(weights, x, y)
    factors = (clip / norms).clamp(max=1) * mask
    expected = (factors[..., None] * rows).sum(1)
    assert_close(gradients.norms(), norms)
    assert_close(clipped_sums(gradients, clip, mask), expected)
    assert_close(network.gradient_sum(weights, x, y, factors), expected)
    assert_close(network.logits(weights, x), logits)
    assert_close(network.gradient_of(weights, x, lambda outputs: TASK.losses(outputs.logits, y) * factors), expected)
    for lanes in (weights, weights[:1]):
        assert_close(*(input_gradient(network, lanes, x, first_order) for first_order in (True, False)))


def input_gradient(network, weights, x, first_order):
    x = x.clone().requires_grad_()
    total = sum(part.square().sum() for part in network.forward(weights, x, first_order=first_order))
    return torch.autograd.grad(total, x)[0] if total.requires_grad else total


@pytest.mark.parametrize("name", KINDS)
def test_every_path_equals_plain_autograd_in_float64(name):
    module = module_named(name)
    adapted = Adapted(copy.deepcopy(module), SHAPE)
    network = network_for(adapted.double(), TASK)
    assert type(network) is KINDS[name][0], network.why_not_stacked
    assert bool(network.why_not_stacked) == (name in LOOPED)
    for lanes, records in ((3, 4), (1, 1)):
        assert_equals_autograd(network, module.double(), *stack_for(network, lanes, records))


@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_models_equal_plain_autograd_in_float64(name):
    module = build_model(name, (3, 8, 8), CLASSES, seed=0).double()
    network = network_for(copy.deepcopy(module), TASK)
    assert_equals_autograd(network, module, *stack_for(network, 2, 2, (3, 8, 8), spread=0.01))


@pytest.mark.parametrize("name", ["tanh", "uneven", "encoder", "lstm", "packed"])
def test_a_methods_own_loss_and_second_derivatives_work_on_every_path(name):
    network = network_for(Adapted(module_named(name), SHAPE).double(), TASK)
    weights, x, y = stack_for(network, 2, 3)

    def loss(outputs):
        return TASK.losses(outputs.logits, y) + outputs.features.square().mean(2) * y

    factors = torch.arange(6.0).double().view(2, 3)
    expected = network.gradient_of(weights, x, lambda outputs: loss(outputs) * factors)
    assert_close(network.record_gradients(weights, x, y, loss).weighted_sum(factors), expected)
    ahead, behind = (network.logits(weights * (1 + step), x) for step in (1e-6, -1e-6))
    along = network.derivative_along(weights, weights, x, lambda outputs: outputs.logits)
    assert torch.allclose(along, (ahead - behind) / 2e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("name", ["tanh", "convnet-small", "residual"])
def test_clipped_sums_equal_those_of_opacus_in_float32(name):
    module = module_named(name)
    network = network_for(copy.deepcopy(module), TASK)
    weights, x, y = stack_for(network, 1, 9, spread=0)
    sgd = torch.optim.SGD(module.parameters(), 1)
    optimizer = DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=2.5, expected_batch_size=1, loss_reduction="sum")
    cross_entropy(GradSampleModule(module, loss_reduction="sum")(x[0]), y[0], reduction="sum").backward()
    optimizer.pre_step()
    expected = parameters_to_vector([parameter.grad for parameter in module.parameters()])
    assert (clipped_sums(network.record_gradients(weights, x, y), 2.5)[0] - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("name", ["tanh", "convnet-small", "wide", "linear twice", "transformer"])
def test_any_added_record_moves_a_sum_by_at_most_the_clip_norm_and_no_other_lanes(name):
    network = network_for(module_named(name), TASK)
    weights, x, y = stack_for(network, 2, 4)
    before = clipped_sums(network.record_gradients(weights, x, y), 0.5, torch.arange(8).view(2, 4) != 3)

    @settings(max_examples=25)
    @given(arrays(np.float32, SHAPE, elements=st.floats(width=32)))
    def check(added):
        x[0, 3] = torch.tensor(added)
        moved = (clipped_sums(network.record_gradients(weights, x, y), 0.5) - before).norm(dim=1)
        assert moved[0] <= 0.5 * (1 + 1e-4)
        assert moved[1] <= 1e-6

    check()


def test_positions_that_cancel_do_not_hide_a_norm():
    with seeded_torch(0):
        large, gradient = 1e4 * torch.randn(1, 200, 1, 30), torch.randn(1, 200, 1, 30)
        inputs, gradients = torch.cat([large, large + torch.randn_like(large)], 2), torch.cat([gradient, -gradient], 2)
    exact = Products(inputs.double(), gradients.double()).rows().square().sum(2)
    assert (Products(inputs, gradients).squares() >= exact).all()


def test_a_module_that_mixes_records_still_gives_each_a_gradient_of_its_own():
    module = Free(lambda m, x: x * x.mean(0).exp())
    module(torch.zeros(1, *SHAPE))
    network = network_for(module, TASK)
    weights, x, y = stack_for(network, 1, 3)
    together, alone = (network.record_gradients(weights, x[:, :n], y[:, :n]).norms()[0, 0] for n in (3, 1))
    assert together == pytest.approx(float(alone), rel=1e-5)


def test_dropout_is_seeded_differs_between_records_and_is_off_in_evaluation():
    module = chain(nn.Dropout())
    network = network_for(Adapted(module, SHAPE), TASK)
    weights, x, y = network.initial_weights.expand(2, -1), torch.ones(2, 3, *SHAPE), torch.zeros(2, 3).long()

    def norms(seed):
        with seeded_torch(seed):
            return network.record_gradients(weights, x, y).norms()

    assert network.why_not_stacked is None
    assert torch.equal(norms(0), norms(0))
    assert len(torch.cat([norms(0), norms(1)]).unique()) == 12
    assert torch.allclose(network.logits(weights, x)[0], module.eval()(x[0]), atol=1e-6)


def test_an_index_beyond_a_table_reads_no_other_lanes_weights():
    network = network_for(nn.Sequential(nn.Embedding(4, CLASSES), nn.Flatten()), TASK)
    with pytest.raises(RuntimeError, match="out of bounds"):
        network.logits(network.initial_weights.expand(2, -1), torch.tensor([[[4]], [[0]]]))


def test_a_subclass_or_a_shared_layer_leaves_the_dense_path():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared = nn.Linear(16, 16)
    assert not DenseNetwork.fits(nn.Sequential(nn.Flatten(), Doubled(16, 3)))
    assert not DenseNetwork.fits(nn.Sequential(nn.Flatten(), shared, nn.ReLU(), shared))
