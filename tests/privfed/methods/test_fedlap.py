from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from accounting import Event, compose
from accounting.streams import Streams
from privfed.methods.fedlap.algorithm import matching_losses
from tests.privfed.federations import accuracy, holding, named, one_class_each, plain_recipe, records, run, taped


def paper_epsilon(**settings):
    recipe = plain_recipe("fedlap", "record", (10_000,) * 5, noise=1, preset="paper", **settings)
    return compose(recipe.plans[0].events)


def test_epsilon_counts_the_batches_and_nothing_else():
    assert paper_epsilon(rounds=1) == pytest.approx((2.7866, 2.384), abs=2e-3)
    assert paper_epsilon(rounds=15) == pytest.approx((10.183, 9.375), abs=5e-3)
    assert paper_epsilon(matching_steps=9, local_epochs=5, ipc=3) == paper_epsilon()
    for setting in ("trajectories", "segments", "batches", "rounds"):
        assert paper_epsilon(**{setting: 2}).rdp < paper_epsilon().rdp


def test_the_matching_loss_is_a_cosine_for_each_output_unit():
    ours = [torch.tensor([[[1.0, 0], [0, 2]]]), torch.tensor([[1.0, 1]])]
    theirs = [torch.tensor([[[3.0, 0], [1, 0]]]), torch.tensor([[-1.0, -1]])]
    assert matching_losses(ours, theirs, 0.5).item() == pytest.approx((0 + 1) / 2 + 2 + 0.5 * (4 + 5 + 8))


def test_replaying_the_noisy_gradients_on_other_data_gives_the_same_uploads():
    recipe = plain_recipe("fedlap", "record", rounds=2, augmentation="full")
    tapes, _, seen = taped(recipe)
    other = replace(holding((9, 70, 30), seed=4), tapes=tuple(tape.replay() for tape in tapes))
    _, replayed = run(recipe, data=records(seed=3), held=other)
    assert len(named(seen, "synthetic set")) == 2
    assert all(torch.equal(a.payload.values, b.payload.values) for a, b in zip(seen, replayed, strict=True))


def test_matching_from_noise_imitates_a_held_out_gradient():
    def after(steps):
        recipe = plain_recipe("fedlap", init="noise", rounds=1, matching_steps=steps, image_rate=0.5)
        _, seen = run(recipe)
        network, fresh, weights = recipe.network, records(seed=1), recipe.network.initial_weights[None]
        x, y = named(seen, "synthetic set")[0].payload.values[:1], named(seen, "labels")[0].payload.values[:1].long()
        ours = network.gradient_sum(weights, x, y, torch.ones(y.shape) / y.numel())
        real = network.gradient_sum(weights, fresh.x[None], fresh.y[None], torch.ones(1, 400) / 400)
        losses = [
            functional.cross_entropy(network.logits(w, fresh.x[None])[0], fresh.y)
            for w in (weights, weights - 0.1 * ours)
        ]
        return functional.cosine_similarity(ours, real).item(), losses[0] - losses[1]

    (before, _), (matched, gain) = after(0), after(10)
    assert before < 0.4 < 0.8 < matched
    assert gain > 0


def test_without_matching_or_under_huge_noise_nothing_is_learnt():
    def mean_accuracy(**settings):
        recipe = plain_recipe("fedlap", "record", rounds=4, **settings)
        runs = (run(replace(recipe, streams=Streams.from_seed(s)), held=holding((40,) * 3, s))[0] for s in range(8))
        return np.mean(list(map(accuracy, runs)))

    assert mean_accuracy() > 0.8
    assert mean_accuracy(matching_steps=0) < 0.48
    assert mean_accuracy(noise=1e4) < 0.48


def moved(**settings):
    recipe = plain_recipe("fedlap", rounds=1, **settings)
    outcome, seen = run(recipe, held=one_class_each())
    return (outcome.weights[0] - recipe.network.initial_weights).norm().item(), seen


def test_the_server_stops_after_the_first_epoch_beyond_the_radius():
    path = [moved(radius_rule="fixed", radius=99.0, server_epochs=n, learning_rate=0.1, segments=1)[0] for n in (3, 4)]
    assert (
        moved(radius_rule="fixed", radius=sum(path) / 2, server_epochs=50, learning_rate=0.1, segments=1)[0] == path[1]
    )


def test_the_rules_order_the_distance_moved():
    options = {"init": "noise", "learning_rate": 0.05, "server_epochs": 400, "radius_epochs": 60, "radius": 99.0}
    (least, seen), (middle, _), (most, _) = (moved(radius_rule=rule, **options) for rule in ("min", "median", "max"))
    radii = named(seen, "radius")[0].payload.values
    assert radii.min() <= least <= middle <= most
    assert least < most


def test_a_clients_radius_is_the_distance_at_its_lowest_real_loss():
    recipe = plain_recipe(
        "fedlap", rounds=1, init="noise", matching_steps=1, learning_rate=0.3, radius_epochs=30, radius=99.0
    )
    _, seen = run(recipe)
    network, data, weights, path = recipe.network, records(), recipe.network.initial_weights[None], []
    x, y = named(seen, "synthetic set")[0].payload.values[:1], named(seen, "labels")[0].payload.values[:1].long()
    for _ in range(30):
        weights = weights - 0.3 * network.gradient_sum(weights, x, y, torch.ones(y.shape) / y.numel())
        loss = functional.cross_entropy(network.logits(weights, data.x[None, :40])[0], data.y[:40])
        path.append((loss.item(), (weights - network.initial_weights).norm().item()))
    assert min(path) != path[-1]
    assert named(seen, "radius")[0].payload.values[0].item() == pytest.approx(min(path)[1], rel=1e-4)


def test_a_trajectory_ends_at_the_radius_and_is_still_charged():
    def upload(segments):
        recipe = plain_recipe(
            "fedlap", "record", noise=1, rounds=1, segments=segments, radius=1e-6, image_optimizer="sgd"
        )
        tapes, _, seen = taped(recipe)
        return named(seen, "synthetic set")[0].payload.values, len(tapes[0].entries)

    (short, few), (long, many) = upload(1), upload(3)
    assert torch.equal(short, long)
    assert many == 3 * few


def test_batches_are_binomial_and_fixing_the_augmentation_does_not_fix_the_noise():
    recipe = plain_recipe("fedlap", "record", rounds=4, segments=2, batches=25, matching_steps=0, augmentation="full")
    first, second = (taped(recipe, holding((40,) * 3, seed))[0][0].entries for seed in (0, 1))
    sizes = [len(entry.units) for entry in first]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((10, 7.5), rel=0.25)
    noise = [torch.cat([entry.output - entry.before_noise for entry in entries]) for entries in (first, second)]
    assert abs(functional.cosine_similarity(*noise, dim=0)) < 0.02


def test_a_client_level_round_is_one_release_whatever_happens_in_it():
    recipe = plain_recipe("fedlap", "client", noise=5, rounds=20, server_epochs=25, participation=0.1, radius=1e-3)
    (tape,), outcome, _ = taped(recipe)
    assert len(tape.entries) == 20
    assert any(len(entry.units) == 0 for entry in tape.entries)
    assert outcome.ledgers[0].events == (Event(0.1, 1.0, 20),)
    assert outcome.ledgers[0].spent().rdp == pytest.approx(4.22, abs=0.01)
