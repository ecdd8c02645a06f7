from dataclasses import replace

import numpy as np
import pytest
import torch

from accounting.streams import Streams
from privfed.engine.holdings import Holding
from tests.privfed.federations import accuracy, named, one_class_each, plain_recipe, records, run, taped


def test_networks_and_the_servers_steps_stay_within_the_radius():
    recipe = plain_recipe("feddm", rounds=3, radius=0.2)
    start, generator = recipe.network.initial_weights[None], np.random.default_rng(0)
    first, second = (recipe.algorithm.nearby(start, generator) for _ in range(2))
    assert (first - start).norm() == pytest.approx(0.2, rel=1e-4)
    assert (first - second).norm() > 0.2
    outcome, seen = run(recipe)
    path = torch.cat([*(message.payload.values[:1] for message in named(seen, "weights")), outcome.weights])
    assert path.diff(dim=0).norm(dim=1).tolist() == pytest.approx([0.2] * 3, rel=1e-4)


@pytest.mark.parametrize("changed", ["1.weight", "3.weight"])
def test_the_upload_follows_the_weights_and_the_last_layer_alone(changed):
    recipe = plain_recipe("feddm", rounds=1)
    before = named(run(recipe)[1], "synthetic set")[0].payload.values
    recipe.network.unflatten(recipe.network.initial_weights)[changed].mul_(3)
    assert not torch.allclose(before, named(run(recipe)[1], "synthetic set")[0].payload.values, atol=1e-2)


def test_from_noise_accuracy_rises_on_disjoint_classes_and_needs_the_matching():
    def mean_accuracy(**settings):
        recipe = plain_recipe("feddm", init="noise", radius=0.15, image_rate=0.3, **settings)
        return np.mean(
            [accuracy(run(replace(recipe, streams=Streams.from_seed(s)), held=one_class_each())[0]) for s in range(4)]
        )

    assert mean_accuracy(rounds=1) + 0.1 < mean_accuracy(rounds=5) > 0.85
    assert mean_accuracy(rounds=5, matching_steps=0) < 0.5


def test_a_step_follows_the_mean_of_the_per_record_pixel_gradients():
    options = {
        "rounds": 1,
        "init": "noise",
        "image_optimizer": "sgd",
        "image_rate": 1.0,
        "radius": 1e-9,
        "real_per_class": 99,
    }
    before, after = (
        named(run(plain_recipe("feddm", matching_steps=steps, **options), held=one_class_each())[1], "synthetic set")[
            0
        ].payload.values[:1]
        for steps in (0, 1)
    )
    network, real = plain_recipe("feddm").network, records().x[one_class_each().rows[:40]]

    def embed(x):
        return torch.cat(network.forward(network.initial_weights[None], x), 2)[0]

    synthetic = before.clone().requires_grad_()
    gradients = [
        torch.autograd.grad((h - embed(synthetic).mean(0)).square().sum(), synthetic)[0] for h in embed(real[None])
    ]
    assert torch.allclose(before - after, torch.stack(gradients).mean(0), atol=1e-5)


def test_the_ledger_has_every_step_at_record_level_and_one_release_a_round_at_client_level():
    _, outcome, seen = taped(
        plain_recipe("feddm", "record", rounds=3, matching_steps=7, histogram_share=0.1), one_class_each()
    )
    assert outcome.ledgers[0].releases == {"label histogram": 1, "class means": 21}
    assert named(seen, "labels")[0].payload.values.unique().tolist() == [0, 1, 2]
    assert (named(seen, "class counts")[0].payload.values > 20).tolist() == torch.eye(3).bool().tolist()
    _, outcome, _ = taped(plain_recipe("feddm", "client", rounds=3, server_epochs=5))
    assert [event.steps for event in outcome.ledgers[0].events] == [3]


def test_real_initialisation_gives_records_away_and_record_level_does_not():
    def share_found(level):
        sets = named(run(plain_recipe("feddm", level, rounds=1, matching_steps=3))[1], "synthetic set")[
            0
        ].payload.values
        distances, nearest = torch.cdist(sets[0].flatten(1), records().x.flatten(1)).min(1)
        return ((nearest < 40) & (distances < 1.5)).float().mean()

    assert (share_found("none"), share_found("record")) == (1, 0)


def test_a_class_with_too_few_records_is_not_sent():
    held = one_class_each(12)
    mixed = Holding(held.rows[:27], np.repeat([0, 1], [15, 12]), held.streams)
    _, seen = run(plain_recipe("feddm", sizes=(15, 12), rounds=1, least_class_size=10), held=mixed)
    assert [(m.senders.tolist(), m.payload.values.unique().tolist()) for m in named(seen, "labels")] == [([0], [0])]
