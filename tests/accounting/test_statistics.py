import numpy as np
import pytest

from accounting import statistics

LEVEL = 0.05


def test_noise_tests_rarely_cry_wolf():
    generator, alarms = np.random.default_rng(0), []
    for _ in range(200):
        noise = generator.standard_normal((8, 200))
        low, high = statistics.deviation_limits((noise**2).sum(), noise.size, LEVEL / 2)
        found = (
            None if low <= 1 <= high else True,
            statistics.correlated_rows(noise, LEVEL),
            statistics.repeated_within_rows(noise, LEVEL),
            statistics.distance_from_normal(noise, LEVEL),
            statistics.binomial_spread([(generator.binomial(300, 0.01, 50), 300, 0.01)], LEVEL),
        )
        alarms.append([finding is not None for finding in found])
    assert (np.mean(alarms, axis=0) <= 0.085).all()


def test_noise_tests_find_what_is_planted():
    generator = np.random.default_rng(0)
    noise = generator.standard_normal((8, 2000))
    assert statistics.deviation_limits(((0.95 * noise) ** 2).sum(), noise.size, 1e-6)[1] < 1
    assert statistics.correlated_rows(np.vstack([noise, noise[3] + noise[5] / 2]), 1e-6)[:2] == (3, 8)
    assert statistics.repeated_within_rows(np.hstack([noise, noise[:, :300]]), 1e-6) == (
        2000,
        pytest.approx(1, abs=0.1),
    )
    assert statistics.distance_from_normal(generator.laplace(0, 0.5**0.5, 20_000), 1e-6)
    assert statistics.binomial_spread([(np.full(100, 32), 320, 0.1)], 1e-6) == 0
    assert statistics.binomial_spread([(generator.binomial(320, 0.15, 100), 320, 0.1)], 1e-6) > 5
