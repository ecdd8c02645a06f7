import math
from itertools import islice
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from accounting import Tape
from accounting.mechanisms.sampling import BlockLimits
from privfed.engine.channel import SERVER
from privfed.engine.messages import ModelWeights, Update
from privfed.engine.schedule import Schedule, even_turns
from privfed.engine.simulation import largest_curvature, run_stack
from privfed.models.building import build_model
from tests.privfed.federations import CLASSES, SHAPE, holding, network_of, recipe, records, run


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
    network, data = network_of(build_model("linear", SHAPE, CLASSES, seed=0)), records(60)

    def loss(weights):
        weight, bias = network.unflatten(weights).values()
        return nn.functional.cross_entropy(data.x.flatten(1) @ weight.T + bias, data.y)

    expected = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, network.initial_weights))[-1]
    assert largest_curvature(network, data.x, data.y) == pytest.approx(float(expected), rel=0.1)


@pytest.mark.parametrize(("widths", "gradients"), [((2100, 2100, 1000), 9), ((2100, 2100, 8), 25)])
def test_curvature_takes_fewer_gradients_of_a_model_with_several_large_layers(widths, gradients):
    sides = (math.prod(SHAPE), *widths, CLASSES)
    network, data = network_of(nn.Sequential(nn.Flatten(), *map(nn.Linear, sides, sides[1:]))), records(60)
    with mock.patch.object(network, "gradient_sum", return_value=torch.ones(1, 1)) as gradient_sum:
        largest_curvature(network, data.x, data.y)
    assert gradient_sum.call_count == gradients
