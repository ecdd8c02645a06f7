import math
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from accounting import Tape
from accounting.mechanisms.clipping import Contributed
from accounting.mechanisms.sampling import BlockLimits
from privfed.engine.channel import SERVER
from privfed.engine.messages import ModelWeights, Update
from privfed.engine.schedule import Schedule, even_turns
from privfed.engine.simulation import largest_curvature, run_stack
from privfed.models.building import build_model, seeded_torch
from privfed.models.networks.convolutional import ConvolutionalNetwork
from privfed.models.networks.dense import DenseNetwork
from privfed.models.networks.generic import GenericNetwork
from tests.privfed.federations import CLASSES, SHAPE, holding, network_of, recipe, records, run

KINDS = {
    **dict.fromkeys(("linear", "mlp", "tanh"), DenseNetwork),
    **dict.fromkeys(("convnet-small", "alexnet-like"), ConvolutionalNetwork),
    "dilated": GenericNetwork,
}


def module_named(name):
    if name in ("alexnet-like", "dilated"):
        with seeded_torch(0):
            first = nn.Conv2d(1, 6, (2, 3), (1, 2), (1, 2), dilation=1 + (name == "dilated"))
            middle = nn.GroupNorm(2, 6), nn.ReLU(), nn.Conv2d(6, 5, (3, 2), (2, 1), (1, 0)), nn.Tanh()
            last = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(20, 4), nn.ELU(), nn.Linear(4, CLASSES)
            return nn.Sequential(first, *middle, *last)
    if name != "tanh":
        return build_model(name, SHAPE, CLASSES, seed=0)
    with seeded_torch(0):
        return nn.Sequential(
            nn.Flatten(), nn.Linear(16, 7), nn.Tanh(), nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, CLASSES)
        )


def clipped_sums(network, weights, x, y, clip, mask=None):
    contributed = Contributed(network.record_gradients(weights, x, y))
    return contributed.sum(
        contributed.factors(clip, torch.ones_like(y, dtype=torch.bool) if mask is None else mask), None
    )


def by_loop(module, x, y, clip):
    total = 0
    for record, label in zip(x, y, strict=True):
        loss = nn.functional.cross_entropy(module(record[None]), label[None])
        gradient = parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))
        total = total + gradient * min(1, clip / gradient.norm())
    return total


def by_opacus(module, x, y, clip):
    wrapped = GradSampleModule(module, loss_reduction="sum")
    sgd = torch.optim.SGD(module.parameters(), 1)
    optimizer = DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=clip, expected_batch_size=1, loss_reduction="sum")
    nn.functional.cross_entropy(wrapped(x.clone().requires_grad_()), y, reduction="sum").backward()
    optimizer.pre_step()
    return parameters_to_vector([parameter.grad for parameter in module.parameters()])


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("clip", [0.1, 2.5, 1e3])
def test_clipped_sums_equal_opacus_and_a_one_record_loop(name, clip):
    network, data, counts = network_of(module_named(name)), records(27), (9, 4, 1)
    assert type(network) is KINDS[name]
    weights = network.initial_weights + 0.1 * torch.randn(3, network.size, generator=torch.Generator().manual_seed(1))
    x, y, mask = data.x.view(3, 9, *SHAPE), data.y.view(3, 9), torch.arange(9) < torch.tensor(counts)[:, None]
    stacked = clipped_sums(network, weights, x, y, clip, mask)
    for lane, count in enumerate(counts):
        module = module_named(name)
        vector_to_parameters(weights[lane], module.parameters())
        assert torch.allclose(network.logits(weights, x)[lane], module(x[lane]), atol=1e-5)
        for reference in (by_loop, by_opacus):
            expected = reference(module, x[lane, :count], y[lane, :count], clip)
            assert (stacked[lane] - expected).norm() <= 1e-4 * expected.norm()
    if clip == 1e3:
        assert torch.allclose(network.gradient_sum(weights, x, y, mask.float()), stacked, atol=1e-4)


@pytest.mark.parametrize("name", ["mlp", "convnet-small"])
@given(added=arrays(np.float32, SHAPE, elements=st.floats(width=32)), label=st.integers(0, CLASSES - 1))
def test_any_added_record_moves_a_gradient_sum_by_at_most_the_clip_norm(name, added, label):
    network, data = network_of(module_named(name)), records(5)
    x, y = torch.cat([data.x, torch.tensor(added)[None]])[None], torch.cat([data.y, torch.tensor([label])])[None]
    before, after = (clipped_sums(network, network.initial_weights[None], x[:, :n], y[:, :n], 0.5) for n in (5, 6))
    assert (after - before).norm() <= 0.5 * (1 + 1e-4)


def test_a_subclass_or_a_shared_layer_leaves_the_fast_path():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared = nn.Linear(16, 16)
    assert not DenseNetwork.fits(nn.Sequential(nn.Flatten(), Doubled(16, 3)))
    assert not DenseNetwork.fits(nn.Sequential(nn.Flatten(), shared, nn.ReLU(), shared))


@pytest.mark.parametrize("level", ["none", "record", "client"])
@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold", "local", "pooled"])
def test_a_federation_trains_the_same_alone_and_in_a_stack(method, level):
    shared, data = recipe(method, level, participation=0.6), records()
    holdings = [holding((20, 20, 20), 0), holding((3, 40, 0), 1), holding((9, 9, 30), 2)]
    for held, stacked in zip(holdings, run_stack(shared, data, holdings), strict=True):
        (alone,) = run_stack(shared, data, [held])
        assert torch.allclose(alone.weights, stacked.weights, atol=1e-5)
        assert alone.bytes_sent == stacked.bytes_sent
        assert not torch.equal(alone.weights[0], shared.network.initial_weights)


def test_block_limits_change_no_result():
    whole, cut = recipe(level="record"), recipe(level="record")
    cut.network.limits = BlockLimits(units=2, lanes=1)
    assert torch.allclose(run(whole)[0].weights, run(cut)[0].weights, atol=1e-6)


@pytest.mark.parametrize("actual", [19, 20, 0])
def test_the_divisor_is_the_nominal_batch(actual):
    tape = Tape()
    one_step = recipe(level="record", sizes=[20], rounds=1, local_steps=1, learning_rate=1.0, sample_rate=0.5)
    _, seen = run(one_step, held=holding([actual], tapes=(tape,)))
    assert torch.allclose(seen[1].payload.values[0], -tape.entries[0].output / 10, atol=1e-6)


def test_the_noisy_mean_has_a_public_divisor_and_no_size_weights():
    tape = Tape()
    one_round = recipe(level="client", sizes=[5, 90, 5, 5], rounds=1, participation=0.7, server_learning_rate=1.0)
    outcome, seen = run(one_round, held=holding([5, 90, 5, 5], tapes=(tape,)))
    updates, (entry,) = seen[1].payload.values, tape.entries
    assert torch.allclose(
        entry.before_noise, (updates * (0.25 / updates.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0), atol=1e-6
    )
    assert torch.allclose(outcome.weights[0] - one_round.network.initial_weights, entry.output / 2.8, atol=1e-6)


def test_clients_and_federations_have_independent_noise():
    tapes = [tuple(Tape() for _ in range(3)) for _ in range(2)]
    run_stack(recipe(level="record"), records(), [holding(seed=seed, tapes=own) for seed, own in enumerate(tapes)])
    entries = [entry for own in tapes for tape in own for entry in tape.entries]
    noise = torch.stack([(e.output - e.before_noise) / (e.clip * e.noise_multiplier) for e in entries])
    assert float(noise.std()) == pytest.approx(1, abs=0.02)
    assert (torch.corrcoef(noise) - torch.eye(36)).abs().max() < 5 / math.sqrt(noise.shape[1])


def test_observers_see_only_their_part_and_bytes_are_counted():
    fedavg = recipe()
    outcome, server = run(fedavg)
    assert [(type(m.payload), m.round, len(m.payload.values)) for m in server[:6]] == [
        (kind, round_, 3) for round_ in range(3) for kind in (ModelWeights, Update)
    ]
    participant = run(fedavg, "participant")[1]
    assert [(m.senders.tolist(), m.receivers.tolist()) for m in participant] == [([SERVER], [0])] * 3
    (final,) = run(fedavg, "final-model")[1]
    assert torch.equal(final.payload.values, outcome.weights)
    assert outcome.bytes_sent == 3 * 3 * 2 * 4 * fedavg.network.size


@given(st.integers(1, 30), st.floats(0.01, 1), st.integers(1, 25))
def test_no_client_takes_more_turns_than_its_plan_pays_for(clients, participation, rounds):
    turns = np.concatenate(list(islice(even_turns(clients, participation, np.random.default_rng(0)), rounds)))
    assert np.bincount(turns).max() == Schedule(rounds, participation=participation).turns(clients)


def test_curvature_is_the_hessians_top_eigenvalue():
    network, data = network_of(module_named("linear")), records(60)

    def loss(weights):
        weight, bias = network.unflatten(weights).values()
        return nn.functional.cross_entropy(data.x.flatten(1) @ weight.T + bias, data.y)

    expected = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, network.initial_weights))[-1]
    assert largest_curvature(network, data.x, data.y) == pytest.approx(float(expected), rel=0.1)
