import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from accounting import (
    Event,
    InvalidValueError,
    Plan,
    Risk,
    calibrate_for_person,
    calibrate_plan,
    calibrate_to_risk,
)
from accounting.pricing.curves import EPSILONS, pair_curve
from accounting.pricing.groups import group_epsilon
from accounting.pricing.training import Training

RATES = (1e-6, 0.001, 0.01, 0.2, 0.9)


def plan(rate=0.25, noise=1.0, steps=80, kind="gaussian"):
    return Plan.repeated("sum", sample_rate=rate, steps=steps, noise_multiplier=noise, noise=kind)


def caught(risk):
    return np.array([risk.caught(rate) for rate in RATES])


@pytest.mark.parametrize(
    ("run", "figures", "mu"),
    [
        ((0.25, 3.5546, 80), (0.04670, 0.24858, 0.67399), 0.6797),
        ((0.328, 9.4, 2000), (0.22276, 0.56505, 0.86534), 1.5684),
        ((0.001, 0.6, 1000), (0.01564, 0.04475, 0.53414), None),
    ],
)
def test_it_agrees_with_riskcal_and_gdpnum(run, figures, mu):
    risk = Risk.of_plans([plan(*run)])
    assert (risk.caught_at_1_percent, risk.advantage, risk.auc) == pytest.approx(figures, abs=2e-4)
    assert risk.mu == pytest.approx(mu, abs=0.002)


@pytest.mark.parametrize(
    ("options", "mu"),
    [({}, 0.5), ({"replaced": True}, 1), ({"units": 3}, 1.5), ({"units": 3, "replaced": True}, 3)],
)
def test_without_sampling_it_is_just_above_the_gaussian_curve(options, mu):
    risk, exact = Risk.of_plans([plan(1, 8, 16)], **options), stats.norm.cdf(stats.norm.ppf(RATES) + mu)
    assert (exact <= caught(risk)).all()
    assert caught(risk) == pytest.approx(exact, rel=0.002)
    assert mu <= risk.mu < mu * 1.002
    assert 0 <= risk.auc - stats.norm.cdf(mu / 2**0.5) < 1e-4
    assert (exact <= caught(Risk.of_plans([plan(1, 8, 16)], one_party=False, **options))).all()


def test_laplace_noise_and_randomised_response_have_their_exact_curves():
    laplace = stats.laplace.sf(stats.laplace.isf(RATES) - 1 / 0.7)
    assert caught(Risk.of_plans([plan(1, 0.7, 1, "laplace")])) / laplace == pytest.approx(1.005, abs=0.00501)
    # The best attack on 30 answers counts the yeses.
    yes = math.exp(0.25) / (1 + math.exp(0.25))
    risk = Risk.of_plans([plan(1, 4, 30, "randomised-response")])
    for count in (5, 15, 22):
        exact = stats.binom.sf(count, 30, yes)
        assert exact <= risk.caught(stats.binom.sf(count, 30, 1 - yes)) <= exact * 1.005


@pytest.mark.parametrize(("kind", "law"), [("gaussian", stats.norm), ("laplace", stats.laplace)])
@pytest.mark.parametrize("noise", [0.004, 0.5])
@pytest.mark.parametrize(("rows", "replaced"), [(1, False), (1, True), (3, False)])
def test_no_threshold_on_one_sampled_release_beats_it(kind, law, noise, rows, replaced):
    risk = Risk.of_plans([plan(0.2, noise, 1, kind)], units=rows, replaced=replaced)
    counts = np.arange(rows + 1)
    weights = stats.binom.pmf(counts, rows, 0.2)
    for threshold in (-noise, 0.0, 0.5, 2 * noise):
        present, absent = (weights @ law.sf(threshold, sign * counts, noise) for sign in (1, -int(replaced)))
        assert present <= risk.caught(min(1, absent)) + 1e-12
        assert 1 - absent <= risk.caught(max(0, 1 - present)) + 1e-12


def test_nothing_released_is_guessing_and_no_noise_exposes_whoever_is_sampled():
    for plans in ([], [Plan()], [plan(steps=0)], [plan(rate=0, noise=0)]):
        risk = Risk.of_plans(plans)
        assert (risk.caught_at_1_percent, risk.advantage, risk.auc, risk.mu) == (0.01, 0, 0.5, 0)
    assert Risk.of_plans([plan(0.1, 0, 3)]).advantage == pytest.approx(1 - 0.9**3)
    bare = Risk.of_plans([plan(1, 0, 1), plan(noise=50)], unit="client")
    assert (bare.caught(0), bare.auc, bare.mu) == (1, 1, None)
    assert bare.describe().startswith("Of 100 clients")
    assert bare.describe().endswith("may find them all.")


def test_it_holds_at_every_party_however_many_there_are():
    plans = [plan(rate, 1 + 20 * rate, 30) for rate in np.linspace(0.02, 0.5, 40)]
    worst = caught(Risk.of_plans(plans))
    each = np.max([caught(Risk.of_plans([own])) for own in plans[::13]], axis=0)
    assert (each <= worst).all()
    assert worst[2] < 1.15 * each[2]


def test_beyond_the_limits_of_pld_it_is_looser_and_still_of_use():
    tight = Risk.of_events([Event(0.1, 4, 200)])
    loose = Risk.of_events([Event(0.1, 4 - 1e-6 * number, 10) for number in range(20)])
    assert tight.caught_at_1_percent < loose.caught_at_1_percent < 2 * tight.caught_at_1_percent


@pytest.mark.parametrize("sampler", ["poisson", "shuffle", "fixed-size", "balls-in-bins"])
@pytest.mark.parametrize(("neighbours", "rows"), [("add-remove", 1), ("replace-one", 1), ("zero-out", 2)])
def test_each_samplers_curve_passes_through_its_epsilon(sampler, neighbours, rows):
    run = Training(0.25, 4, 8, sampler, neighbours, rows)
    epsilon = EPSILONS[np.argmax(run.curve() <= 1e-5)]
    assert run.epsilon_range(1e-5).lower <= epsilon < 1.04 * run.epsilon_range(1e-5).upper
    assert Risk.of_curve(replace(run, noise_multiplier=0).curve(), "record").advantage >= 1 - 0.75**8 - 1e-12


def test_one_pair_allows_far_more_and_the_sentence_rounds_up():
    pair = Risk.of_curve(pair_curve(3, 1e-5), "person")
    assert pair.caught_at_1_percent == pytest.approx(0.01 * math.exp(3) + 1e-5)
    assert pair.describe().endswith("can find at most 21.")
    assert dict(pair.curve)[0.01] == dict(pair.guesses)[0.01] == pair.caught_at_1_percent


@pytest.mark.parametrize(("kind", "replaced"), [("gaussian", True), ("laplace", False), ("randomised-response", False)])
def test_calibrating_to_a_risk_gives_the_least_noise_that_meets_it(kind, replaced):
    found = calibrate_to_risk(plan(0.3, 1, 10, kind), 0.004, 0.001, replaced=replaced)
    met, missed = (Risk.of_plans([own], replaced=replaced).caught(0.001) for own in (found, found.scaled(0.995)))
    assert met <= 0.004 < missed


def test_a_risk_that_needs_no_noise_or_that_guessing_beats_is_refused():
    with pytest.raises(InvalidValueError, match="no noise at all"):
        calibrate_to_risk(plan(0.001, steps=5), 0.05)
    with pytest.raises(InvalidValueError, match="guessing"):
        calibrate_to_risk(plan(), 0.01)


@pytest.mark.parametrize("options", [{}, {"replaced": True}, {"one_party": False}])
def test_calibrating_for_a_person_meets_the_epsilon_that_is_reported(options):
    plans = calibrate_for_person([plan(0.1, steps=20), plan(1, steps=5), Plan()], 2, units=3, **options)
    assert 1.97 < group_epsilon(plans, 1e-5, 3, **options) <= 2
    assert all(group_epsilon([own], 1e-5, 3, **options) > 1.97 for own in plans[:2])


def test_a_person_with_one_row_gets_a_records_noise():
    assert calibrate_for_person([plan()], 2, units=1) == (calibrate_plan(plan(), 2),)
