import json
import math
from pathlib import Path

import numpy as np
import pytest
from dp_accounting import NeighboringRelation
from dp_accounting.pld import privacy_loss_distribution as library
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from accounting import Event, InvalidValueError
from accounting.gaussian import gaussian_epsilon
from accounting.mixtures import Profile
from accounting.training import Training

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


def test_shuffling_is_priced_by_epochs_and_earns_no_amplification():
    found = Training(0.01, 2.0, 1000, sampler="shuffle").epsilon_range()
    assert found.upper == pytest.approx(gaussian_epsilon(math.sqrt(10) / 2, 1e-5))
    assert found.lower < Training(0.01, 2.0, 1000).epsilon_range().upper < found.upper
    assert Training(0.01, 2.0, 1001, sampler="shuffle").epsilon_range().upper > found.upper


def test_fixed_size_batches_amplify_only_under_replace_one():
    added = Training(0.01, 1.0, 1000, sampler="fixed-size").epsilon_range()
    replaced = Training(0.01, 1.0, 1000, sampler="fixed-size", neighbours="replace-one").epsilon_range()
    assert added.upper == pytest.approx(gaussian_epsilon(2 * math.sqrt(1000), 1e-5))
    assert replaced.upper == pytest.approx(21, abs=0.2)
    assert replaced.lower == pytest.approx(2.84, abs=0.01)


@settings(max_examples=15)
@given(
    st.sampled_from([0, 1e-13, 1e-4, 0.3, 1]),
    st.sampled_from([0, 1e-3, 0.2, 3, 1e9]),
    st.sampled_from([0, 1, 50]),
    st.sampled_from(["poisson", "shuffle", "fixed-size"]),
    st.sampled_from(["add-remove", "replace-one"]),
    st.sampled_from([1, 4]),
)
def test_any_training_has_an_ordered_range(rate, noise, steps, sampler, neighbours, rows):
    found = Training(rate, noise, steps, sampler, neighbours, rows).epsilon_range()
    assert 0 <= found.lower <= found.upper * (1 + 1e-9)


@pytest.mark.parametrize("field", [{"sampler": "random"}, {"neighbours": "swap"}, {"rows_per_person": np.nan}])
def test_bad_values_are_named(field):
    with pytest.raises(InvalidValueError, match=next(iter(field))):
        Training(0.1, 1.0, 10, **field)
