"""Our mechanisms pass the kit's properties, and planted faults fail them."""

import math

import numpy as np
import pytest
import torch
from hypothesis import find, given, settings
from hypothesis import strategies as st

from accounting import AdaptiveClipping, Mechanism, Plan, compose
from accounting import testing as kit

few = settings(max_examples=3)
NOISES = pytest.mark.parametrize(
    ("noise", "norm"), [("gaussian", 2), pytest.param("laplace", 1, marks=pytest.mark.sweep)]
)
SMALL_PAIR = kit.Pair(np.zeros((0, 1)), np.full((1, 1), 100.0))


def plan_for(noise, multiplier, rate=1.0):
    return Plan.repeated("a", sample_rate=rate, steps=1, noise_multiplier=multiplier, noise=noise)


def our_sum(noise, clip, multiplier, rate=1.0):
    plan = plan_for(noise, multiplier, rate)

    def mechanism(data, rng):
        with Mechanism(plan, len(data), seed=rng.integers(2**62)).sample(rate) as sample:
            return sample.release("a", torch.from_numpy(data)[sample.units], clip=clip).numpy()

    return mechanism


def our_adaptive(clip, multiplier):
    """The sum, and the noisy count that the next clip norm gives away, each in units of its own noise."""

    def mechanism(data, rng):
        clipping = AdaptiveClipping("a", clip=clip, learning_rate=1e-3)
        stage = clipping.stage(sample_rate=1, steps=1, noise_multiplier=multiplier, count_share=0.3)
        with Mechanism(Plan((stage,)), len(data), seed=rng.integers(2**62)).sample(1) as sample:
            total = clipping.release(sample, torch.from_numpy(data), expected_size=1).numpy()
        on_sum, on_count = (release.noise_multiplier for release in stage.releases)
        return np.r_[total / (clip * on_sum), math.log(clipping.clip / clip) / 1e-3 / (0.5 * on_count)]

    return mechanism


def our_response(multiplier):
    plan = plan_for("randomised-response", multiplier)
    return lambda data, rng: Mechanism(plan, 1, seed=rng.integers(2**62)).randomised_response(
        "a", len(data), categories=3
    )


@NOISES
@given(data=st.data(), chosen=kit.mechanism_settings())
def test_our_sums_have_their_sensitivity(noise, norm, data, chosen):
    mechanism = our_sum(noise, chosen.clip, chosen.noise_multiplier)
    kit.assert_sensitivity(mechanism, data.draw(kit.neighbours()), chosen.clip, norm)
    kit.assert_sensitivity(mechanism, data.draw(kit.neighbours(relation="replace-one")), 2 * chosen.clip, norm)


@pytest.mark.sweep
@NOISES
@few
@given(data=kit.datasets(records=kit.extreme_records()), chosen=kit.mechanism_settings())
def test_our_sums_have_fresh_noise_of_their_scale(noise, norm, data, chosen):
    mechanism = our_sum(noise, chosen.clip, chosen.noise_multiplier)
    kit.assert_noise_scale(mechanism, data, chosen.clip * chosen.noise_multiplier, noise=noise, runs=500)
    kit.assert_independent(mechanism, data, runs=200)


@pytest.mark.sweep
@pytest.mark.parametrize(("noise", "rate"), [("gaussian", 1), ("gaussian", 0.3), ("laplace", 1), ("laplace", 0.3)])
def test_our_sums_keep_their_accounted_epsilon_and_a_weaker_twin_does_not(noise, rate):
    mechanism, accounted = our_sum(noise, 4, 0.5, rate), compose(plan_for(noise, 0.5, rate).events, 0.05).pld
    kit.assert_private(mechanism, SMALL_PAIR, accounted, 0.05)
    with pytest.raises(AssertionError, match="above the claimed"):
        kit.assert_private(our_sum(noise, 4, 0.125, 1), SMALL_PAIR, accounted, 0.05)


@given(kit.neighbours(), kit.mechanism_settings())
def test_adaptive_clipping_is_one_gaussian_release_at_its_joint_multiplier(pair, chosen):
    kit.assert_sensitivity(our_adaptive(chosen.clip, chosen.noise_multiplier), pair, 1 / chosen.noise_multiplier)


@pytest.mark.sweep
def test_adaptive_clipping_has_fresh_noise_and_keeps_its_epsilon():
    mechanism = our_adaptive(4, 1)
    kit.assert_noise_scale(mechanism, np.ones((3, 2)), 1, runs=500)
    kit.assert_independent(mechanism, np.ones((3, 2)), runs=200)
    kit.assert_private(mechanism, SMALL_PAIR, compose(plan_for("gaussian", 1).events, 0.05).pld, 0.05, runs=500)


@pytest.mark.sweep
@few
@given(kit.neighbours(most_rows=3))
def test_randomised_response_keeps_its_epsilon(pair):
    kit.assert_private(our_response(1), pair, 1)


def test_randomised_response_is_fresh_and_no_more_private_than_planned():
    kit.assert_independent(our_response(1), np.ones((1, 1)))
    with pytest.raises(AssertionError, match="above the claimed"):
        kit.assert_private(our_response(0.5), SMALL_PAIR, 1)


def smallest_failure(mechanism, strategy):
    def fails(pair):
        try:
            kit.assert_sensitivity(mechanism, pair, 1)
        except AssertionError:
            return True
        return False

    return find(strategy, fails, settings=settings(max_examples=300))


@pytest.mark.sweep
def test_failures_shrink_to_small_neighbours():
    by_value = smallest_failure(
        lambda data, rng: np.nan_to_num(data).clip(-1, 1).sum(0) + rng.normal(size=3), kit.neighbours()
    )
    assert len(by_value.first) == 0
    assert sorted(np.abs(by_value.second[0])) == [0, 1, 1]

    def unguarded(data, rng):
        return (data / np.maximum(1, np.linalg.norm(data, axis=1, keepdims=True))).sum(0)

    assert not np.isfinite(smallest_failure(unguarded, kit.neighbours()).second).all()
    with pytest.raises(Exception, match="No examples"):
        smallest_failure(unguarded, kit.neighbours(records=kit.extreme_records(finite=True)))


NO_DATA = np.zeros((0, 1))


@pytest.mark.parametrize(
    ("assertion", "mechanism", "words"),
    [
        (
            lambda m: kit.assert_noise_scale(m, NO_DATA, 1),
            lambda d, rng: rng.normal(0, 0.9, 5),
            r"has scale 0\.(89|90)",
        ),
        (lambda m: kit.assert_noise_scale(m, NO_DATA, 1), lambda d, rng: rng.normal(0, [1] * 99 + [0]), "value 99"),
        (lambda m: kit.assert_noise_scale(m, NO_DATA, 1, noise="laplace"), lambda d, r: r.normal(size=3), "scale 0.79"),
        (lambda m: kit.assert_independent(m, NO_DATA), lambda d, rng: rng.normal() + np.zeros(2), "in one call"),
        (lambda m: kit.assert_independent(m, NO_DATA), lambda d, _: np.random.default_rng(1).normal(), "reused"),
        (lambda m: kit.assert_private(m, SMALL_PAIR, 1), lambda d, rng: rng.normal(0, 1 + 9 * len(d)), "at least"),
        (lambda m: kit.assert_private(m, SMALL_PAIR, 1), lambda d, rng: rng.normal(size=len(d) + 1), "size"),
        (lambda m: kit.assert_private(m, SMALL_PAIR, 1), lambda d, rng: d.sum() / d.sum() + rng.normal(), "at least"),
        (lambda m: kit.assert_sensitivity(m, SMALL_PAIR, 1), lambda d, rng: rng.normal(0, 1 + len(d)), "not cancel"),
    ],
)
def test_planted_faults_fail(assertion, mechanism, words):
    with pytest.raises(AssertionError, match=words):
        assertion(mechanism)


def test_sound_noise_passes():
    kit.assert_noise_scale(lambda data, rng: rng.normal(size=3), NO_DATA, 1)
    kit.assert_noise_scale(lambda data, rng: rng.laplace(size=3), NO_DATA, 1, noise="laplace")
    kit.assert_independent(lambda data, rng: rng.normal(size=3), NO_DATA)


def test_a_test_that_could_not_fail_is_refused():
    with pytest.raises(ValueError, match="can't fail"):
        kit.assert_private(lambda data, rng: len(data), SMALL_PAIR, 8)


@given(kit.neighbours(relation="zero-out"))
def test_a_zeroed_out_row_moves_our_sum_by_one_clip_norm(pair):
    assert len(pair.first) == len(pair.second)
    kit.assert_sensitivity(our_sum("gaussian", 4, 1), pair, 4)
