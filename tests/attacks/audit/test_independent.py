import math

import numpy as np
import pytest
from scipy import special

from accounting.plan import Event
from accounting.pricing.gaussian import gaussian_mu
from attacks.audit.canaries import CanaryAttack
from attacks.audit.independent import ceiling_epsilon, independent_epsilon, independent_p_value, planned_guesses

DELTA, ALPHA = 1e-5, 2.5e-4


@pytest.mark.parametrize(
    ("canaries", "guesses", "wrong", "alpha", "expected"),
    [
        (1000, 100, 0, 0.05, 3.49286),
        (1000, 1000, 47, 0.05, 2.75962),
        (200_000, 1000, 110, 0.05, 1.91972),
        (200_000, 1000, 110, ALPHA, 1.74613),
        (1000, 100, 50, 0.05, 0),
    ],
)
def test_the_bound_has_the_reference_values(canaries, guesses, wrong, alpha, expected):
    assert independent_epsilon(canaries, guesses, guesses - wrong, DELTA, alpha) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("epsilon", "alpha", "guesses", "share"),
    [(1, ALPHA, 2018, 0.838), (3, ALPHA, 904, 0.768), (8, ALPHA, 3014, 0.626), (3, 0.05, 405, 0.834)],
)
def test_the_guesses_and_the_ceiling_have_the_reference_values(epsilon, alpha, guesses, share):
    mu = gaussian_mu(epsilon, DELTA)
    assert planned_guesses(200_000, mu, DELTA, alpha) == pytest.approx(guesses, abs=1)
    assert ceiling_epsilon(200_000, [Event(1, 1 / mu, 1)], DELTA, alpha) / epsilon == pytest.approx(share, abs=2e-3)


@pytest.mark.parametrize(("canaries", "delta"), [(200_000, DELTA), (2000, 0.05)])
def test_the_worst_mechanism_raises_false_alarms_at_the_stated_rate(canaries, delta):
    """It reveals each canary with chance δ, and is randomised response at ε = 1 on the others."""
    generator, guesses, trials = np.random.default_rng(0), 300, 100_000
    revealed = generator.binomial(canaries, delta, trials)
    wrong, times = np.unique(generator.binomial(guesses - revealed, special.expit(-1)), return_counts=True)
    is_alarm = [independent_p_value(canaries, guesses, guesses - int(count), 1, delta) < 0.05 for count in wrong]
    assert 0.03 < times[is_alarm].sum() / trials < 0.052


def attacked(places, noise_share, pieces=1):
    mu, generator = gaussian_mu(3, DELTA), np.random.default_rng(1)
    is_member = generator.random(places) < 0.5
    seen = is_member + noise_share / mu * generator.standard_normal(places)
    attack = CanaryAttack(places, [Event(1, 1 / mu, 1)], 3, DELTA, 2 * ALPHA)
    for part in np.array_split(np.arange(places), pieces):
        attack.add(is_member[part], (seen[part] - 0.5) * mu**2, seen[part])
    return attack.check()


def test_one_gaussian_release_shows_most_of_its_epsilon_however_the_scores_arrive():
    check = attacked(400_000, 1)
    assert check.verdict == "not refuted"
    assert 0.6 * 3 < check.evidence["lower_epsilon"] < check.evidence["ceiling_epsilon"] < 3
    assert f"is {math.ceil(100 * check.evidence['ceiling_epsilon']) / 100:.2f})" in check.summary
    assert attacked(400_000, 1, pieces=7).evidence == check.evidence


def test_half_the_noise_refutes_epsilon():
    assert attacked(200_000, 0.5).refutes == "epsilon"
