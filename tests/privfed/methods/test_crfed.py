import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from privfed.methods.crfed import clients, indicator, offline
from privfed.methods.crfed.harmoniser import Harmoniser
from tests.privfed.federations import holding, named, plain_recipe, records, run

BRIEF = {"rounds": 3, "offline_steps": 20}
OFF = {"indicator": "off", "harmoniser": "off", "adaptive_rate": False}


def test_the_indicator_matches_its_table_and_its_slope_is_the_confidence():
    def optimum(excess):
        sigma = indicator.confidence(excess, 0.1)
        return sigma, indicator.indicator(excess, sigma, 0.1)

    excess = torch.tensor([-0.5, -0.05, 0, 0.1, 0.5, 1, 2, 5], dtype=torch.float64)
    sigma, values = optimum(excess)
    assert sigma.tolist() == pytest.approx(
        [2.718282, 1.429612, 1, 0.703467, 0.383435, 0.265345, 0.174553, 0.094406], abs=1e-6
    )
    assert values.tolist() == pytest.approx(
        [-1.259141, -0.058707, 0, 0.082718, 0.283606, 0.441365, 0.653792, 1.029061], abs=1e-6
    )
    assert torch.allclose((optimum(excess + 1e-6)[1] - optimum(excess - 1e-6)[1]) / 2e-6, sigma, atol=1e-6)
    assert optimum(torch.tensor([-0.2 / math.e], dtype=torch.float64))[0].item() == pytest.approx(math.e, rel=1e-5)


@pytest.fixture
def last_round(monkeypatch):
    """The clients and their targets in the last round that was run."""
    seen, train = {}, clients.Clients.update

    def keep(self, sgd, factors, targets):
        seen.update(clients=self, targets=targets)
        return train(self, sgd, factors, targets)

    monkeypatch.setattr(clients.Clients, "update", keep)
    return seen


def drawn(seen):
    own = seen["clients"]
    return own.cohort.data.resampled(own.sampling_weights(seen["targets"]), np.full(len(own.cohort), 40_000))


@pytest.mark.parametrize(("order", "is_rarer"), [("easy-first", True), ("hard-first", False)])
def test_mislabelled_records_are_drawn_less_often_than_clean_ones(last_round, order, is_rarer):
    data = records()
    data.y[:4] = (data.y[:4] + 1) % 3
    run(plain_recipe("crfed", **{**BRIEF, "rounds": 8}), data=data)
    own = last_round["clients"]
    last_round["clients"] = replace(own, settings=own.settings.model_copy(update={"indicator": order}))
    turns = np.bincount(drawn(last_round).rows.ids, minlength=120)
    for row in range(4):
        assert (turns[row] < turns[4:40][data.y[4:40] == data.y[row]].mean()) == is_rarer


def test_sampled_labels_follow_the_target_over_the_classes_held(last_round):
    data = records()
    data.y[:40] = (torch.arange(40) < 10).long()
    run(plain_recipe("crfed", **BRIEF), data=data)
    targets = last_round["targets"] * (last_round["clients"].cohort.data.class_counts > 0)
    assert torch.allclose(drawn(last_round).class_counts / 40_000, targets / targets.sum(1, keepdim=True), atol=0.01)


def test_the_denoiser_learns_and_pulls_a_vector_towards_the_population():
    generator, harmoniser = np.random.default_rng(0), Harmoniser(1, 10, 0.1)
    vectors, codes = torch.ones(1, 20, 9), torch.zeros(1, 8)
    inputs, noise = harmoniser.exercise(torch.cat([vectors, torch.zeros(1, 20, 8)], 2).repeat(1, 20, 1), generator)
    before = (harmoniser.denoiser(inputs) - noise).square().mean()
    harmoniser.learn(vectors, codes, 300, generator)
    assert (harmoniser.denoiser(inputs) - noise).square().mean() < before / 4
    assert (
        harmoniser.harmonised(2 * vectors, codes, harmoniser.denoiser.weights, torch.zeros(10, 1, 20, 9)) - 1
    ).abs().max() < 0.5


def test_another_denoiser_gives_other_targets():
    first, second = (
        named(run(plain_recipe("crfed", denoiser_steps=n, **BRIEF))[1], "target distribution")[0].payload.values
        for n in (1, 30)
    )
    assert (first - second).abs().max() > 1e-3


def test_only_public_records_reach_the_offline_stage():
    def decoder(data):
        offline._trained.clear()
        run(plain_recipe("crfed", **BRIEF), data=data)
        return next(iter(offline._trained.values())).decoder.weights

    data = records()
    assert torch.equal(decoder(data), decoder(replace(data, x=data.x.index_fill(0, torch.arange(340), 1.0))))
    assert not torch.equal(decoder(data), decoder(replace(data, x=data.x.index_fill(0, torch.tensor([399]), 1.0))))


@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_with_every_part_off_it_is_fedavg(level):
    assert torch.equal(
        run(plain_recipe("crfed", level, rounds=3, **OFF))[0].weights,
        run(plain_recipe("fedavg", level, rounds=3))[0].weights,
    )


def test_its_own_rounds_reduce_to_fedavg_too():
    everyone = plain_recipe("crfed", rounds=3, selection="indicator", selected_share=1.0, **OFF)
    assert torch.allclose(run(everyone)[0].weights, run(plain_recipe("fedavg", rounds=3))[0].weights, atol=1e-5)


def test_kde_tends_to_direct_sampling():
    values, sigma = torch.tensor([0.1, 0.5, 0.6, 2.0]), torch.tensor([2.0, 1.0, 0.7, 0.2])
    assert torch.allclose(indicator.kde_weights(values, sigma, 1e-3), sigma)
    assert not torch.allclose(indicator.kde_weights(values, sigma), sigma, atol=0.1)
    assert indicator.kde_weights(0 * values, sigma).tolist() == [1] * 4


def test_rates_are_positive_and_rise_with_the_indicator():
    assert indicator.adaptive_rates(torch.tensor([[-3.0, -1, -2], [4, 4, 4]])).tolist() == [[0.5, 1.5, 1], [1, 1, 1]]


@pytest.mark.parametrize("level", ["none", "record", "client"])
@pytest.mark.parametrize(
    "switch",
    [{"harmoniser": name} for name in ("target", "direct", "kde", "off")]
    + [{"indicator": "hard-first"}, {"selection": "indicator"}],
)
def test_each_switch_changes_the_run(level, switch):
    if (level, *switch.values()) in (("record", "kde"), ("client", "indicator")):
        with pytest.raises(ValueError, match="would void"):
            plain_recipe("crfed", level, **switch)
        return
    usual, switched = (
        run(plain_recipe("crfed", level, **BRIEF, **more), held=holding((40,) * 3))[0].weights for more in ({}, switch)
    )
    assert switched.isfinite().all()
    assert not torch.equal(usual, switched)
