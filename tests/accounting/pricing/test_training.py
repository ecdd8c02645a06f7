import json
import math
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from dp_accounting import NeighboringRelation
from dp_accounting.pld import privacy_loss_distribution as library
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from accounting import Event, InvalidValueError
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.pricing.mixtures import Profile
from accounting.pricing.training import Neighbours, Noise, Sampler, Training

ROWS = json.loads(Path(__file__).with_name("reference.json").read_text())["rows"]


@pytest.mark.parametrize("row", [r for r in ROWS if r["pld"] is not None], ids=lambda r: str(list(r.values())[:4]))
def test_the_range_holds_the_true_epsilon_and_is_narrow(row):
    found = Training(row["sample_rate"], row["noise_multiplier"], row["steps"]).epsilon_range(row["delta"])
    assert found.lower <= float(row["pld"]) * (1 + 1e-9)
    assert found.upper >= float(row["lower"]) * (1 - 1e-9)
    assert found.lower >= 0.98 * float(row["lower"])


@pytest.mark.parametrize(("rows", "replaced"), [(1, False), (1, True), (3, False), (2, True)])
def test_without_sampling_both_bounds_meet_the_closed_form(rows, replaced):
    exact = gaussian_epsilon(rows * (1 + replaced) * math.sqrt(20) / 9, 1e-5)
    profile = Profile([Event(1, 9, 20)], rows=rows, replaced=replaced)
    assert 0.998 * exact <= profile.lower_epsilon(1e-5) <= exact <= profile.upper_epsilon(1e-5) <= 1.002 * exact


def test_replace_one_agrees_with_dp_accounting():
    step = library.from_gaussian_mechanism(
        1.0,
        sampling_prob=0.01,
        value_discretization_interval=1e-3,
        neighboring_relation=NeighboringRelation.REPLACE_ONE,
    )
    theirs = step.self_compose(1000).get_epsilon_for_delta(1e-5)
    found = Training(0.01, 1.0, 1000, neighbours="replace-one").epsilon_range()
    assert found.lower <= theirs
    assert found.upper == pytest.approx(theirs, rel=0.003)


def test_several_rows_for_a_person_agree_with_dp_accounting():
    weights = stats.binom.pmf(range(4), 3, 0.05).tolist()
    step = library.from_mixture_gaussian_mechanism(2.0, [0, 1, 2, 3], weights, value_discretization_interval=5e-3)
    theirs = step.self_compose(100).get_epsilon_for_delta(1e-5)
    found = Training(0.05, 2.0, 100, rows_per_person=3).epsilon_range()
    assert found.lower <= theirs
    assert found.upper == pytest.approx(theirs, rel=0.005)


def test_the_trade_off_curve_is_gaussian_without_sampling():
    for rate in (1e-4, 0.01, 0.5):
        exact = special.ndtr(special.ndtri(rate) + 1)
        assert exact <= Profile([Event(1, 4, 16)]).most_caught(rate) <= exact * 1.005


@pytest.mark.parametrize(
    ("rate", "noise", "steps", "rows", "neighbours"),
    [(1, 1.0, 10, 1, "add-remove"), (0.05, 0.7, 200, 1, "zero-out"), (1, 30.0, 20, 2, "replace-one")],
)
def test_laplace_noise_agrees_with_dp_accounting(rate, noise, steps, rows, neighbours):
    shift = rows * (2 if neighbours == "replace-one" else 1)
    step = library.from_laplace_mechanism(noise, shift, sampling_prob=rate, value_discretization_interval=1e-3)
    theirs = step.self_compose(steps).get_epsilon_for_delta(1e-5)
    found = Training(rate, noise, steps, "poisson", neighbours, rows, "laplace").epsilon_range()
    assert 0.998 * theirs <= found.lower <= theirs
    assert found.lower <= found.upper <= 1.001 * theirs


# From Chua et al.'s ShuffleAccountant, under zero-out neighbours.
@pytest.mark.parametrize(
    ("noise", "batches", "epochs", "delta", "theirs"),
    [
        (0.5, 10_000, 1, 1e-6, 10.99478),
        (1, 100, 1, 1e-5, 4.06315),
        (1, 100, 10, 1e-5, 9.36007),
        (2, 20, 10, 1e-5, 2.51639),
    ],
)
def test_shuffling_has_the_published_lower_bound(noise, batches, epochs, delta, theirs):
    found = Training(1 / batches, noise, batches * epochs, "shuffle", "zero-out").epsilon_range(delta)
    assert found.lower == pytest.approx(theirs, rel=0.003)
    assert found.upper == pytest.approx(gaussian_epsilon(math.sqrt(epochs) / noise, delta))


def test_under_shuffling_an_added_row_displaces_another():
    found = Training(0.01, 0.6, 100, "shuffle").epsilon_range()
    assert found.lower == pytest.approx(14.53, abs=0.01)
    assert found.upper == pytest.approx(gaussian_epsilon(math.sqrt(5) / 0.6, 1e-5))
    assert Training(0.01, 0.6, 101, "shuffle").epsilon_range().upper > found.upper


@pytest.mark.parametrize(("noise", "steps"), [(0.3, 7), (1, 130), (4, 2000), (40, 500)])
@pytest.mark.parametrize("kind", ["gaussian", "laplace"])
def test_shuffling_is_never_as_cheap_as_poisson(noise, steps, kind):
    shuffled, poisson = (Training(0.03, noise, steps, s, noise=kind).epsilon_range() for s in ("shuffle", "poisson"))
    assert shuffled.lower > 1.3 * poisson.upper


# The lower bounds are from Chua et al.'s code, and the upper ones from a separate prototype.
@pytest.mark.parametrize(
    ("noise", "batches", "epochs", "lower", "upper"),
    [(1, 10, 1, 2.18167, 2.18902), (1, 100, 1, 0.58003, 0.62109), (1, 100, 10, 1.19826, 1.70227)],
)
def test_balls_in_bins_is_priced_tightly(noise, batches, epochs, lower, upper):
    found = Training(1 / batches, noise, batches * epochs, "balls-in-bins").epsilon_range()
    assert found.upper == pytest.approx(upper, rel=0.002)
    assert max(lower, 0.995 * upper) < found.lower < found.upper


def test_balls_in_bins_is_priced_tightly_with_laplace_noise():
    found = Training(0.1, 1.0, 100, "balls-in-bins", noise="laplace").epsilon_range()
    assert 0.995 * found.upper < found.lower < found.upper


def test_fixed_size_batches_cost_what_poisson_does_at_half_the_noise():
    added, replaced, zeroed = (
        Training(0.01, 2.0, 1000, "fixed-size", neighbours).epsilon_range() for neighbours in get_args(Neighbours)
    )
    assert added[:2] == pytest.approx((1.828, 1.828), abs=0.002)
    assert Training(0.01, 2.0, 1000).epsilon_range().upper < zeroed.lower < zeroed.upper < added.lower
    assert added.lower == replaced.lower < replaced.upper < 1.25 * added.upper


def test_a_delta_too_small_for_the_loss_distribution_still_earns_amplification():
    assert Training(0.01, 4.0, 100, "fixed-size", "replace-one").epsilon_range(1e-20).upper < 5


@settings(max_examples=20)
@given(
    st.sampled_from([0, 1e-13, 1e-3, 0.3, 0.7, 1]),
    st.sampled_from([0, 1e-3, 0.2, 3, 1e9]),
    st.sampled_from([0, 1, 50, 10**9]),
    *(st.sampled_from(get_args(choice)) for choice in (Sampler, Neighbours)),
    st.sampled_from([1, 4]),
    st.sampled_from(get_args(Noise)),
)
def test_any_training_has_a_range(rate, noise, steps, sampler, neighbours, rows, kind):
    own = (1, "gaussian", 30, 100) if sampler == "truncated-poisson" else (rows, kind)
    found = Training(rate, noise, steps, sampler, neighbours, *own).epsilon_range()
    assert 0 <= found.lower <= found.upper
    assert found.upper < math.inf or noise == 0


@pytest.mark.parametrize(
    "field", [{"sampler": "random"}, {"neighbours": "swap"}, {"rows_per_person": np.nan}, {"noise": "t"}]
)
def test_bad_values_are_named(field):
    with pytest.raises(InvalidValueError, match=next(iter(field))):
        Training(0.1, 1.0, 10, **field)
