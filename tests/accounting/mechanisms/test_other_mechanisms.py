"""Laplace noise, randomised response, adaptive clipping, and canaries on a tape."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from accounting import (
    AdaptiveClipping,
    InvalidValueError,
    Mechanism,
    OutsidePlanError,
    Plan,
    Release,
    Stage,
    Tape,
    calibrate_plan,
    compose,
    epsilon,
)


def test_laplace_noise_has_its_scale_on_vectors_clipped_in_l1():
    tape = Tape()
    plan = Plan.repeated("sum", sample_rate=1, steps=1, noise_multiplier=0.5, noise="laplace")
    with Mechanism(plan, 1, seed=0, tape=tape).sample(1) as sample:
        noisy = sample.release("sum", torch.ones(1, 20_000), clip=3)
    assert tape.entries[0].before_noise.abs().sum() == pytest.approx(3, rel=1e-4)
    assert stats.kstest(noisy, stats.laplace(scale=1.5).cdf).pvalue > 0.01


def test_pure_releases_cost_their_epsilon_and_compose_below_the_sum():
    def price(rate, steps, noise="randomised-response"):
        return compose(Plan.repeated("a", sample_rate=rate, steps=steps, noise_multiplier=10, noise=noise).events)

    assert price(1, 1).rdp == pytest.approx(0.1, rel=0.01)
    assert price(0.1, 1).rdp <= math.log1p(0.1 * math.expm1(0.1))
    agreements = np.arange(401)
    loss = 0.1 * (2 * agreements - 400)
    found = price(1, 400)
    delta = stats.binom.pmf(agreements, 400, 1 / (1 + math.exp(-0.1))) @ np.maximum(0, 1 - np.exp(found.pld - loss))
    assert delta == pytest.approx(1e-5, rel=1e-6)
    assert found.pld <= found.rdp < 40
    assert price(1, 400, "laplace") == (found.rdp, pytest.approx(9.739, abs=0.001))


def test_laplace_noise_is_priced_as_such_only_if_no_other_pure_release_shares_its_sample():
    laplace, answer = Release("a", 2, noise="laplace"), Release("b", 2, noise="randomised-response")
    mixed, both = Stage((laplace, answer), 1, 20), Stage((laplace, Release("b", 2, noise="laplace")), 1, 20)
    assert compose([both.event(20)], 0.1).pld < 0.9 * compose([mixed.event(20)], 0.1).pld
    apart = compose(Plan((Stage((laplace,), 0.1, 20), Stage((answer,), 1, 1))).events)
    assert compose([Stage((laplace,), 0.1, 20).event(20)]).pld < apart.pld < apart.rdp


def test_pure_releases_on_one_sample_add_their_epsilon_and_share_it_with_no_gaussian():
    pair = (Release("a", 2, noise="laplace"), Release("b", 4, repeats=2, noise="laplace"))
    assert Stage(pair, 1, 1).noise_multiplier == pytest.approx(1)
    with pytest.raises(InvalidValueError, match="two stages"):
        Stage((pair[0], Release("c")), 1, 1)


def test_randomised_response_keeps_the_answer_at_the_planned_odds():
    plan = Plan.repeated("answer", sample_rate=1, steps=20_000, noise_multiplier=1, noise="randomised-response")
    mechanism = Mechanism(plan, 1, seed=0)
    counts = np.bincount([mechanism.randomised_response("answer", 2, categories=4) for _ in range(20_000)])
    assert stats.chisquare(counts, 20_000 * np.array([1, 1, math.e, 1]) / (3 + math.e)).pvalue > 0.01
    with pytest.raises(OutsidePlanError, match="spent"):
        mechanism.randomised_response("answer", 2, categories=4)


def test_a_release_must_use_the_noise_that_was_planned():
    with pytest.raises(OutsidePlanError, match="not planned with"):
        Mechanism(Plan.repeated("a", sample_rate=1, steps=1), 1).randomised_response("a", 0, categories=2)
    plan = Plan.repeated("a", sample_rate=1, steps=1, noise="randomised-response")
    with pytest.raises(OutsidePlanError, match="not as one noisy sum"), Mechanism(plan, 1).sample(1) as sample:
        sample.release("a", torch.ones(1, 1), clip=1)


def test_adaptive_clipping_finds_the_quantile_and_pays_for_its_count():
    clipping = AdaptiveClipping("sum", clip=0.01, quantile=0.7)
    plan = calibrate_plan(Plan((clipping.stage(sample_rate=0.2, steps=200),)), 3)
    rows, mechanism = torch.linspace(0, 10, 2000)[:, None], Mechanism(plan, 2000, seed=0)
    for _ in range(200):
        with mechanism.sample(0.2) as sample:
            clipping.release(sample, rows[sample.units], expected_size=400)
    assert clipping.clip == pytest.approx(7, abs=0.4)
    sums_alone = epsilon(0.2, plan.stages[0].releases[0].noise_multiplier, 200).rdp
    assert sums_alone < 2.9 < mechanism.ledger.spent().rdp <= 3


def test_canaries_are_sampled_and_clipped_and_leave_the_training_alone():
    def release(tape):
        mechanism = Mechanism(Plan.repeated("sum", sample_rate=0.25, steps=1, noise_multiplier=0), 9, seed=0, tape=tape)
        with mechanism.sample(0.25) as sample:
            return sample.release("sum", torch.ones(len(sample.units), 4000), clip=2)

    tape = Tape(canaries=np.arange(2000))
    assert torch.allclose(release(tape), release(None), atol=1e-6)
    seen = (tape.entries[0].output - tape.entries[0].before_noise).numpy().round(3)
    assert set(seen[:2000]) == {0, 2}
    assert seen[:2000].mean() / 2 == pytest.approx(0.25, abs=0.03)
    assert not seen[2000:].any()
