"""Batch norms without DP, against plain torch loops in float64."""

import copy
from dataclasses import replace
from functools import partialmethod

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from accounting.mechanisms.sampling import BlockLimits
from accounting.streams import Streams
from privfed.devices import on_current_device
from privfed.engine import cohort
from privfed.engine.local_data import LocalData
from privfed.engine.recipe import Recipe
from privfed.engine.stack import Stack
from privfed.errors import InputError
from privfed.methods.registry import find_method
from privfed.models.adapted import Adapted
from privfed.models.building import build_model, seeded_torch
from privfed.models.checks import check_model
from privfed.models.networks.architectures import network_for
from privfed.tasks import Classification
from tests.privfed.federations import CLASSES, SHAPE, facts_of, named, records, run
from tests.privfed.models.test_models import Centre, Remember
from tests.privfed.stand_in import standing_in

pytestmark = pytest.mark.usefixtures("float64")
SIZES = (2, 7, 21)
SAMPLED = {"rounds": 3, "local_steps": 3, "sample_rate": 0.4, "learning_rate": 0.1}
SHUFFLED = {"rounds": 2, "local_epochs": 2, "batch_size": 5, "learning_rate": 0.1}
HEAVY = {"momentum": 0.9, "weight_decay": 0.1}
BODIES = {
    "1d": lambda: [nn.Flatten(), nn.Linear(16, 8), nn.BatchNorm1d(8)],
    "2d": lambda: [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2, momentum=0.3)],
    "3d": lambda: [nn.Unflatten(1, (1, 1)), nn.Conv3d(1, 2, (1, 3, 3)), nn.BatchNorm3d(2, affine=False)],
    "cumulative": lambda: [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2, momentum=None)],
    "instance": lambda: [nn.Conv2d(1, 2, 3), nn.InstanceNorm2d(2, affine=True, track_running_stats=True)],
    "used twice": lambda: [nn.Flatten(), nn.Linear(16, 8), norm := nn.BatchNorm1d(8), nn.Tanh(), norm],
}


def model(kind="1d"):
    with seeded_torch(0):
        return nn.Sequential(*BODIES[kind](), nn.Tanh(), nn.Flatten(), nn.Linear(8, CLASSES))


def recipe_of(method, module, **settings):
    network = network_for(Adapted(module, SHAPE, CLASSES), Classification(CLASSES), SHAPE)
    network.limits = BlockLimits(units=3)  # which would cut most batches, and pad them
    return Recipe(
        find_method(method)(facts_of("none", SIZES, network.size), settings), network, (), Streams.from_seed(0)
    )


@pytest.fixture
def batches(monkeypatch):
    """Each step's rows for each client, as the engine draws them. A client whose passes have ended has None."""
    steps, sampled, shuffled = [], Stack.plain_batches, cohort.shuffled_batches

    def sample(stack, *arguments):
        steps.append((stack.round, (drawn := sampled(stack, *arguments)).split()))
        return drawn

    def shuffle(lanes, sgd):
        for drawn in shuffled(lanes, sgd):
            steps.append((lanes.stack.round, [rows if len(rows) else None for rows in drawn.split()]))
            yield drawn

    monkeypatch.setattr(Stack, "plain_batches", sample)
    monkeypatch.setattr(cohort, "shuffled_batches", shuffle)
    return steps


def train(module, batches, settings, offset=lambda name, weight: 0):
    data, options = records(), {key: settings[key] for key in HEAVY if key in settings}
    optimiser = torch.optim.SGD(module.train().parameters(), settings["learning_rate"], **options)
    for rows in (rows for rows in batches if rows is not None):
        for weight in module.parameters():
            weight.grad = torch.zeros_like(weight)
        if len(rows) >= 1 + any(type(layer) is nn.BatchNorm1d for layer in module):
            functional.cross_entropy(module(data.x[rows]), data.y[rows]).backward()
        for name, weight in module.named_parameters():
            weight.grad += offset(name, weight.detach())
        optimiser.step()
    return module


def own_batches(batches, round_number, client):
    return [rows[client] for number, rows in batches if number == round_number]


def federated(server, batches, settings):
    """FedAvg, FedProx and FedAvgM over state dicts."""
    velocity = dict.fromkeys(dict(server.named_parameters()), 0)
    for layer in server:  # so that a cumulative average's count can be a mean too
        if hasattr(layer, "num_batches_tracked"):
            layer.num_batches_tracked = layer.num_batches_tracked.double()
    for number in range(settings["rounds"]):
        start = copy.deepcopy(server.state_dict())

        def pull(name, weight, start=start):
            return settings.get("mu", 0) * (weight - start[name])

        clients = [train(copy.deepcopy(server), own_batches(batches, number, k), settings, pull) for k in range(3)]
        states = [client.state_dict() for client in clients]
        mean = {name: sum(own[name] * n for own, n in zip(states, SIZES, strict=True)) / sum(SIZES) for name in start}
        for name in velocity:
            change = settings.get("server_learning_rate", 1) * (mean[name] - start[name])
            velocity[name] = settings.get("server_momentum", 0) * velocity[name] + change
            mean[name] = start[name] + velocity[name]
        server.load_state_dict(mean)
    return server


def assert_same(outcome, place, module):
    (network,), state, x = outcome.networks, module.state_dict(), records(20, seed=1).x
    for name, tensor in network.unflatten(outcome.weights[place]).items():
        assert torch.allclose(tensor, state[name].double(), rtol=0, atol=1e-10), name
    assert torch.allclose(outcome.predict(place, x), module.eval()(x), rtol=0, atol=1e-10)
    assert torch.allclose(outcome.predict(place, x[7:8]), module(x)[7:8], rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", BODIES)
def test_fedavg_is_a_plain_torch_loop_with_empty_and_one_row_batches(kind, batches):
    outcome, _ = run(recipe_of("fedavg", model(kind), **SAMPLED))
    assert {0, 1, 2} < {len(rows) for _, step in batches for rows in step}
    assert_same(outcome, 0, federated(model(kind), batches, SAMPLED))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("fedavg", SAMPLED | HEAVY),
        ("fedavg", SHUFFLED | HEAVY),
        ("fedavg", SAMPLED | {"server_momentum": 0.9, "server_learning_rate": 3.0}),
        ("fedprox", SAMPLED | {"mu": 2.0}),
        ("fedprox", SHUFFLED | {"mu": 2.0}),
    ],
)
def test_no_optimiser_touches_the_running_statistics(method, settings, batches):
    outcome, _ = run(recipe_of(method, model(), **settings))
    assert_same(outcome, 0, federated(model(), batches, settings))


def test_importance_weights_change_the_loss_and_not_the_statistics():
    settings = {"rounds": 1, "local_steps": 1, "sample_rate": 1.0}
    weighed, plain = (run(recipe_of(method, model(), **settings))[0].weights[0] for method in ("fedir", "fedavg"))
    assert torch.equal(weighed[:16], plain[:16])
    assert not torch.allclose(weighed[16:], plain[16:])


def test_a_methods_own_loss_sees_the_same_batches(batches, monkeypatch):
    def loss(batch, outputs):
        return functional.cross_entropy(outputs.logits.mT, batch.y, reduction="none")

    monkeypatch.setattr(cohort.Cohort, "train", partialmethod(cohort.Cohort.train, loss=loss))
    outcome, _ = run(recipe_of("fedavg", model(), **SAMPLED))
    assert_same(outcome, 0, federated(model(), batches, SAMPLED))


@pytest.mark.parametrize(("method", "models"), [("local", 3), ("pooled", 1)])
def test_a_party_that_trains_alone_keeps_its_statistics(method, models, batches):
    outcome, _ = run(recipe_of(method, model(), **SAMPLED))
    for place in range(models):
        assert_same(outcome, place, train(model(), [rows[place] for _, rows in batches], SAMPLED))


def test_scaffold_corrects_the_parameters_and_averages_the_statistics(batches):
    outcome, _ = run(recipe_of("scaffold", model(), **SAMPLED))
    server, path = model(), SAMPLED["local_steps"] * SAMPLED["learning_rate"]
    variates = [dict.fromkeys(dict(server.named_parameters()), 0) for _ in SIZES]
    for number in range(SAMPLED["rounds"]):
        start, states = server.state_dict(), []
        shared = {name: sum(own[name] for own in variates) / 3 for name in variates[0]}
        for client, own in enumerate(variates):
            drift, rows = {name: shared[name] - own[name] for name in own}, own_batches(batches, number, client)
            states.append(train(copy.deepcopy(server), rows, SAMPLED, lambda name, _, by=drift: by[name]).state_dict())
            own.update({name: (start[name] - states[-1][name]) / path - drift[name] for name in own})
        server.load_state_dict({name: sum(own[name] for own in states) / 3 for name in start})
    assert_same(outcome, 0, server)


def test_the_statistics_travel_with_the_weights_and_count_in_bytes():
    module, data = model(), records()
    outcome, seen = run(recipe_of("fedavg", module, rounds=1, local_steps=1, sample_rate=1.0))
    values = sum(weight.numel() for weight in module.parameters()) + 2 * 8
    assert outcome.bytes_sent == 2 * len(SIZES) * values * 8
    sent = outcome.networks[0].unflatten(named(seen, "update")[0].payload.delta[1])
    assert torch.allclose(sent["2.running_mean"], 0.1 * module[:2](data.x[2:9]).mean(0))


def test_a_guided_client_trains_on_its_real_rows_alone(monkeypatch):
    steps, epoch = [], LocalData.epoch

    def noted(data, size):
        for step, (batch, numbers) in enumerate(epoch(data, size)):
            rows = zip(batch.clients.tolist(), batch.ids, batch.mask.numpy(), strict=True)
            steps.extend((client, ids[mask]) for client, ids, mask in rows if mask.all() or not step)
            yield batch, numbers

    monkeypatch.setattr(LocalData, "epoch", noted)
    settings = {"rounds": 2, "batch_size": 5, "learning_rate": 0.1, "local_epochs": 1, "pull_weight": 0.0}
    outcome, _ = run(recipe_of("feddistill", model(), **settings))
    for place in range(len(SIZES)):
        assert_same(outcome, place, train(model(), [rows for client, rows in steps if client == place], settings))


def test_fedl2gs_gradient_for_its_guides_is_that_of_a_trial_step_in_training_mode():
    settings = {"rounds": 1, "warmup_rounds": 1, "quiz_size": 4, "batch_size": 5, "learning_rate": 0.1, "form": "logit"}
    data, sizes, module = records(), (9, 9), model().train()
    recipe = recipe_of("fedavg", model())
    recipe = replace(recipe, algorithm=find_method("fedl2g")(facts_of("none", sizes, recipe.network.size), settings))
    _, seen = run(recipe)
    guides, weights = named(seen, "guiding vectors")[0].payload.vectors[0].requires_grad_(), list(module.parameters())
    logits, y = module(data.x[4:9]), data.y[4:9]
    loss = functional.cross_entropy(logits, y) + functional.mse_loss(logits, guides[y])
    gradients = zip(module.named_parameters(), torch.autograd.grad(loss, weights, create_graph=True), strict=True)
    trial = {name: weight - 0.1 * gradient for (name, weight), gradient in gradients}
    quiz = functional.cross_entropy(torch.func.functional_call(copy.deepcopy(module), trial, data.x[:4]), data.y[:4])
    sent = next(own for own in named(seen, "guidance gradient") if own.senders[0] == 0).payload
    assert torch.allclose(sent.vectors[0], torch.autograd.grad(quiz, guides)[0][sent.labels[0]], rtol=0, atol=1e-10)


def test_a_records_own_gradient_uses_the_running_statistics():
    module, data = train(model(), [np.arange(20)], SAMPLED).eval(), records()
    network = network_for(module, Classification(CLASSES), SHAPE)
    norms = network.record_gradients(network.initial_weights[None], data.x[None, :3], data.y[None, :3]).norms()
    gradients = torch.autograd.grad(functional.cross_entropy(module(data.x[1:2]), data.y[1:2]), module.parameters())
    assert torch.allclose(norms[0, 1], nn.utils.parameters_to_vector(gradients).norm())


@pytest.mark.sweep
def test_a_device_gives_the_same_weights():
    expected, _ = run(recipe_of("fedavg", model(), **SAMPLED))
    with standing_in():
        found, _ = run(recipe_of("fedavg", model(), **SAMPLED), data=on_current_device(records()))
        assert torch.allclose(found.weights.cpu(), expected.weights)


class AlwaysTraining(nn.BatchNorm2d):
    def train(self, mode=True):
        return self


class Counting(nn.BatchNorm2d):
    def __init__(self, channels):
        super().__init__(channels)
        self.register_buffer("largest", torch.zeros(()))

    def forward(self, x):
        self.largest = x.max() if self.training else self.largest
        return super().forward(x)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda: nn.BatchNorm2d(2, track_running_stats=False), r"'2' \(BatchNorm2d\).*other test rows. Remove"),
        (lambda: AlwaysTraining(2), r"'2' \(AlwaysTraining\).*other test rows. Let eval"),
        (Centre, r"'2' \(Centre\) mixes"),
        (Remember, "'2.seen'"),
        (lambda: Counting(2), "'2.largest'"),
    ],
)
def test_other_ways_to_mix_records_are_refused_beside_a_batch_norm(layer, reason):
    module = model("2d")
    check_model(module, SHAPE, CLASSES, is_private=False)
    with pytest.raises(InputError, match=reason):
        check_model(module.insert(2, layer()), SHAPE, CLASSES, is_private=False)


def test_building_a_lazy_model_moves_no_statistic(tmp_path):
    (tmp_path / "lazy.py").write_text("from torch import nn\ndef make(): return nn.LazyBatchNorm1d(affine=False)\n")
    norm = build_model(f"{tmp_path}/lazy.py:make", (7,), 7, 0)
    assert norm.training
    assert norm.running_var.tolist() == [1] * 7


@pytest.mark.parametrize(("side", "least"), [(8, 2), (32, 1)])
def test_one_image_is_a_batch_only_if_every_norm_sees_several_pixels(side, least):
    module = nn.Sequential(nn.Conv2d(1, 2, 8, 8), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert network_for(module, Classification(2), (1, side, side)).least_rows == least
