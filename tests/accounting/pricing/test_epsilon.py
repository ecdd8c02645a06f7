import json
import math
from pathlib import Path

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.rdp import RdpAccountant
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants.analysis.rdp import compute_rdp

import accounting
from accounting import Event, Guarantee, InvalidValueError, Plan, Release, Stage
from accounting.guarantee import format_epsilon
from accounting.pricing.accountant import headline_epsilon
from accounting.pricing.gaussian import gaussian_epsilon, gaussian_mu
from accounting.pricing.pld import pld_epsilon
from accounting.pricing.rdp import ORDERS, step_rdp
from accounting.pricing.tradeoff import auc_ceiling, tpr_ceiling

ROWS = json.loads(Path(__file__).with_name("reference.json").read_text())["rows"]


def log_uniform(low, high):
    return st.floats(math.log(low), math.log(high)).map(lambda value: min(high, math.exp(value)))


rates, noises, deltas = log_uniform(1e-5, 1), log_uniform(0.2, 1e3), log_uniform(1e-12, 0.1)
steps = st.integers(1, 10**5)
events = st.builds(Event, rates, noises, steps)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(map(str, list(row.values())[:4])))
def test_agrees_with_independent_accountants(row):
    found = accounting.epsilon(row["sample_rate"], row["noise_multiplier"], row["steps"], row["delta"])
    lower = float(row["lower"])
    assert lower <= found.rdp <= float(row["rdp"]) * (1 + 1e-7)
    if row["pld"] is None or 0 < row["noise_multiplier"] < 0.3:
        assert found.pld is None
    else:
        assert found.pld >= lower * (1 - 1e-9)
        assert found.pld == pytest.approx(float(row["pld"]), rel=0.01, abs=0.01)


@settings(max_examples=15)
@given(log_uniform(1e-3, 0.99), log_uniform(0.3, 10))
def test_rdp_is_opacus_rdp_and_never_below_it(rate, noise):
    chosen = np.flatnonzero(ORDERS <= 256)[::23]
    theirs = compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS[chosen].tolist())
    ours = step_rdp(rate, noise)[chosen]
    assert (ours >= theirs * (1 - 1e-9) - 1e-11).all()
    assert ours[ORDERS[chosen] >= 2] == pytest.approx(theirs[ORDERS[chosen] >= 2], rel=1e-5, abs=1e-11)


def test_largest_orders_agree_with_dp_accounting():
    accountant = RdpAccountant(ORDERS[-3:]).compose(PoissonSampledDpEvent(0.001, GaussianDpEvent(40)))
    assert step_rdp(0.001, 40.0)[-3:] == pytest.approx(accountant.rdp, rel=1e-6)


@given(rates, noises, steps, deltas, st.floats(1.01, 5))
def test_epsilon_is_monotone(rate, noise, count, delta, factor):
    def cost(rate=rate, noise=noise, count=count, delta=delta):
        return headline_epsilon([Event(rate, noise, count)], delta)

    assert cost(noise=noise * factor) <= cost()
    assert cost(rate=rate / factor) <= cost()
    assert cost(count=math.ceil(count * factor)) >= cost()
    assert cost(delta=delta / factor) >= cost()


@given(st.lists(events, min_size=2, max_size=5), st.randoms(use_true_random=False))
def test_composition_ignores_order_and_never_falls(parts, random):
    total = headline_epsilon(parts, 1e-5)
    assert headline_epsilon(random.sample(parts, len(parts)), 1e-5) == total
    assert total >= max(headline_epsilon([part], 1e-5) for part in parts)


def test_a_split_run_costs_what_the_whole_does():
    assert accounting.compose([Event(0.1, 2, 30), Event(1, 9, 2), Event(0.1, 2, 70)]) == accounting.compose(
        [Event(1, 9, 2), Event(0.1, 2, 100)]
    )


@settings(max_examples=15)
@given(log_uniform(0.01, 1), log_uniform(0.8, 10), st.integers(1, 300))
def test_pld_is_below_rdp_and_falls_with_noise(rate, noise, count):
    def both(noise):
        rdp = headline_epsilon([Event(rate, noise, count)], 1e-5)
        return pld_epsilon([Event(rate, noise, count)], 1e-5, 0), rdp

    pld, rdp = both(noise)
    assert both(noise * 1.2)[0] < pld <= rdp


def test_many_steps_of_a_narrow_loss_agree_with_the_gaussian_limit():
    found = accounting.epsilon(0.5, 200, 1_000_003)
    assert found.pld == pytest.approx(gaussian_epsilon(0.5 * 1000 / 200, 1e-5), rel=0.01)


@given(rates, steps, log_uniform(0.02, 2000), deltas)
def test_calibration_never_overspends_and_wastes_little(rate, count, target, delta):
    noise = accounting.calibrate(rate, count, target, delta)
    assert headline_epsilon([Event(rate, noise, count)], delta) <= target
    if rate * count > 2 * delta:
        assert headline_epsilon([Event(rate, noise * 0.999, count)], delta) > target


@pytest.mark.parametrize("target", [0.05, 1, 50, 1000])
def test_calibration_meets_small_and_large_targets(target):
    assert 0.99 * target < accounting.epsilon(0.01, accounting.calibrate(0.01, 1000, target), 1000).rdp <= target


def test_an_unreachable_target_is_refused():
    with pytest.raises(InvalidValueError, match="can't be reached"):
        accounting.calibrate(0.01, 1000, 1e-6)


def test_calibrating_a_plan_keeps_its_proportions():
    plan = Plan((Stage((Release("counts", 4),), 1, 1), Stage((Release("gradient", 1),), 0.1, 200)))
    calibrated = accounting.calibrate_plan(plan, 2)
    counts, gradient = (stage.noise_multiplier for stage in calibrated.stages)
    assert counts == pytest.approx(4 * gradient)
    assert 1.99 < accounting.compose(calibrated.events).rdp <= 2


def test_releases_on_one_sample_are_amplified_once():
    shared = Plan((Stage((Release("step", 5, repeats=25),), 0.1, 20),))
    assert accounting.compose(shared.events).rdp == pytest.approx(4.22, abs=0.01)
    assert accounting.epsilon(0.1, 5, 500).rdp == pytest.approx(1.97, abs=0.01)


@pytest.mark.parametrize("field", ["sample_rate", "noise_multiplier", "steps", "delta"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -1, "1", True, None])
def test_bad_values_are_refused_by_name(field, bad):
    with pytest.raises(InvalidValueError, match=field):
        accounting.epsilon(**{"sample_rate": 0.1, "noise_multiplier": 1, "steps": 10, "delta": 1e-5, field: bad})


@pytest.mark.parametrize("arguments", [(1.5, 1, 1, 1e-5), (0.1, 1, 2.5, 1e-5), (0.1, 1, 1, 0), (0.1, 1, 1, 1)])
def test_values_out_of_range_are_refused(arguments):
    with pytest.raises(InvalidValueError):
        accounting.epsilon(*arguments)


def test_numpy_numbers_are_accepted():
    assert accounting.epsilon(np.float64(0.25), np.float32(1.5), np.int64(40)) == accounting.epsilon(0.25, 1.5, 40)


def test_absurd_noise_does_not_give_zero():
    assert accounting.epsilon(0.001, 1e6, 10**6, 1e-10).rdp > 0


def test_gaussian_mu_inverts_gaussian_epsilon():
    assert gaussian_mu(3, 1e-5) == pytest.approx(0.719117, abs=1e-6)
    assert gaussian_epsilon(0.719117, 1e-5) == pytest.approx(3, abs=1e-5)


def test_the_guarantee_of_disjoint_clients_is_the_largest_epsilon():
    plans = [Plan.repeated("gradient", sample_rate=rate, steps=40, noise_multiplier=1.5) for rate in (0.1, 0.25)]
    guarantee = Guarantee.of_plans(plans, unit="record", delta=1e-5, covers=["global-model"], trusted=["curator"])
    assert (guarantee.epsilon, guarantee.epsilon_pld) == accounting.epsilon(0.25, 1.5, 40)
    for part in ("any one record", "ε = 6.58", "δ = 1e-05", "the global model", "curator"):
        assert part in guarantee.describe()
    assert "No differential-privacy guarantee" in Guarantee().describe()


@given(log_uniform(1e-4, 1e6))
def test_a_printed_epsilon_is_never_smaller(value):
    assert value <= float(format_epsilon(value)) <= value * 1.01


def test_the_ceiling_is_met_by_randomised_response():
    truthful = math.exp(2) / (1 + math.exp(2))
    assert tpr_ceiling(np.array(1 - truthful), 2, 0) == pytest.approx(truthful)
    assert auc_ceiling(2, 0) == pytest.approx(truthful, abs=1e-4)
    assert tpr_ceiling(np.array(1e-3), 1, 0, distance=2) == pytest.approx(1e-3 * math.exp(2))
