import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from accounting import Event, InvalidValueError, epsilon
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.statistics import Trials
from attacks import audit
from attacks.audit.canaries import CanaryAttack, CanaryScores
from attacks.audit.one_run import steinke_p_value

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def counts(row):
    return row["TP"], row["FN"], row["FP"], row["TN"], row["delta"], 1 - row["confidence"]


def guesses(row):
    return row["canaries"], row["guesses"], row["correct"], row["delta"], 1 - row["confidence"]


@pytest.mark.parametrize(
    ("name", "estimator", "tolerance"),
    [
        ("steinke_one_run", lambda row: audit.steinke_epsilon(*guesses(row)), 1e-4),
        ("mahloujifar_fdp_one_run", lambda row: audit.fdp_epsilon(*guesses(row)), 1e-3),
        ("clopper_pearson", lambda row: audit.clopper_pearson_epsilon(*counts(row)), 1e-6),
        ("nasr_gdp", lambda row: audit.gaussian_bound(*counts(row)).epsilon, 1e-4),
        ("gdp_mu_to_eps", lambda row: gaussian_epsilon(row["mu"], row["delta"]), 1e-5),
        (
            "andrew_one_shot_estimate",
            lambda r: audit.one_shot_estimate(r["mean"], r["dim"], r["std"], r["delta"]),
            1e-4,
        ),
    ],
)
def test_estimators_agree_with_public_implementations(name, estimator, tolerance):
    rows = REFERENCE[name]
    assert [estimator(row) for row in rows] == pytest.approx([row["eps"] for row in rows], abs=tolerance)


def test_p_values_agree_with_public_implementations():
    for row in REFERENCE["steinke_p_value"]:
        found = steinke_p_value(row["canaries"], row["guesses"], row["correct"], row["eps"], row["delta"])
        assert found == pytest.approx(row["p"], rel=1e-6)


@pytest.mark.parametrize("row", REFERENCE["scores_end_to_end"])
def test_bounds_from_scores_at_a_fixed_threshold(row):
    half = row["canaries"] // 2
    others = special.ndtri((np.arange(half) + 0.5) / half)
    false, missed = map(int, Trials(others + row["mu"], others).errors(row["threshold"]))
    one_run = row["canaries"], half - missed + false, half - missed
    assert (half - missed, false) == (row["TP"], row["FP"])
    assert audit.steinke_epsilon(*one_run) == pytest.approx(row["eps_steinke"], abs=1e-3)
    assert audit.fdp_epsilon(*one_run) == pytest.approx(row["eps_fdp"], abs=1e-3)
    found = audit.clopper_pearson_epsilon(half - missed, missed, false, half - false)
    assert found == pytest.approx(row["eps_clopper_pearson"], abs=1e-3)


def test_the_estimate_uses_the_exact_null_in_few_dimensions():
    normal = gaussian_epsilon(0.5, 1e-5)
    assert audit.one_shot_estimate(0.5 / math.sqrt(999), 999) == pytest.approx(normal, rel=0.2)
    assert audit.one_shot_estimate(0.5 / math.sqrt(40), 40) > 1.5 * normal


@pytest.mark.parametrize(
    ("draw", "share"),
    [("normal", 0.5), ("ties", 0.5), ("constant", 0.5), ("normal", 0.85), ("ties", 0.15)],
)
def test_no_bound_cries_wolf_on_uninformative_scores(draw, share):
    generator, above_zero, refuted = np.random.default_rng(0), [], []
    for seed in range(120):
        members = np.sort(generator.random(1000) < share)
        scores = {
            "normal": generator.normal(size=1000),
            "ties": generator.integers(3, size=1000),
            "constant": 0 * members,
        }
        check = audit.check_scores(scores[draw], members, 0, seed=seed)
        names = ("clopper_pearson", "steinke", "fdp", "gaussian")
        above_zero.append([check.evidence[f"{name}_epsilon"] > 0 for name in names])
        refuted.append(check.verdict == "refuted")
    assert (np.mean(above_zero, axis=0) <= 0.05).all()
    assert np.mean(refuted) <= 0.05


def test_the_curve_bound_rarely_cries_wolf_on_uninformative_or_exactly_private_scores():
    generator, members = np.random.default_rng(0), np.arange(2000) % 2

    def bound(shift):
        scores = generator.normal(size=2000) + shift * members
        return audit.check_scores(scores, members, 99, mechanism=[Event(1, 1.0)]).evidence["curve_epsilon"]

    assert np.mean([bound(0) > 0 for _ in range(100)]) <= 0.05
    assert np.mean([bound(1) > gaussian_epsilon(1, 1e-5) for _ in range(40)]) <= 0.05


def test_scores_with_a_planted_leak_are_refuted_and_reversed_ones_are_doubted():
    members = np.arange(2000) % 2
    scores = np.random.default_rng(0).normal(size=2000) + 6 * members
    assert audit.check_scores(scores, members, 3).refutes == "epsilon"
    reversed_scores = audit.check_scores(-scores, members, 3)
    assert reversed_scores.evidence["gaussian_epsilon"] == 0
    assert "negate" in reversed_scores.doubts[0]


def test_a_claim_that_no_attack_could_refute_is_inconclusive():
    members = np.arange(1000) % 2
    assert audit.check_scores(members, members, 8).verdict == "inconclusive"
    assert audit.check_scores([1, 0], [1, 0], 1).verdict == "inconclusive"
    assert audit.check_scores(np.arange(1000), members, 3).verdict == "not refuted"


def ideal_canaries(event, true_noise, count=100_000):
    generator, found, members = np.random.default_rng(0), CanaryScores(count), np.arange(count) % 2 == 0
    for draw in range(event.steps):
        seen = true_noise * generator.normal(size=count) + members * (generator.random(count) < event.sample_rate)
        found.observe(draw, event.sample_rate, event.noise_multiplier, seen)
    attack = CanaryAttack(count, [event], 99, 1e-5, 0.05)
    attack.add(members, found.scores, found.totals)
    return attack.check()


@pytest.mark.parametrize("event", [Event(0.25, 2.66, 40), Event(0.25, 1.32, 40), Event(1, 5.0, 20)])
def test_the_curve_bound_is_nearly_tight_and_finds_a_shortfall(event):
    true = epsilon(event.sample_rate, event.noise_multiplier, event.steps).pld
    honest = ideal_canaries(event, event.noise_multiplier)
    assert honest.verdict == "not refuted"
    assert 0.85 * true < honest.evidence["curve_epsilon"] < true
    from_the_sum = gaussian_epsilon(event.sample_rate * math.sqrt(event.steps) / event.noise_multiplier, 1e-5)
    assert honest.evidence["one_shot_estimate"] == pytest.approx(from_the_sum, rel=0.05)
    assert ideal_canaries(event, 0.8 * event.noise_multiplier).refutes == "mechanism"


def test_the_curve_bound_ends_at_the_edges_of_its_range():
    claimed = [Event(0.1, 1.0, 10)]
    assert audit.curve_bound(0.5, 0.5, claimed) == (0, math.inf)
    assert audit.curve_bound(0.5, 0.4999999, claimed).epsilon == 0
    assert audit.curve_bound(1e-4, 1e-4, claimed).noise_factor == pytest.approx(0.05)


def test_impossible_counts_are_named():
    with pytest.raises(InvalidValueError, match="guesses"):
        audit.steinke_epsilon(10, 20, 5)
    with pytest.raises(InvalidValueError, match="scores"):
        audit.check_scores([np.nan], [1], 1)
