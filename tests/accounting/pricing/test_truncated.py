import numpy as np
import pytest

from accounting.pricing.curves import EPSILONS
from accounting.pricing.training import Training


def truncated(cap, records=50_000, rate=0.02048, noise=4, steps=10_000):
    return Training(rate, noise, steps, "truncated-poisson", max_batch=cap, records=records)


@pytest.mark.parametrize(("cap", "epsilon"), [(1024, 6.8745), (1088, 2.4538), (1152, 2.0931), (49_999, 2.0925)])
def test_it_agrees_with_dp_accounting(cap, epsilon):
    found = truncated(cap).epsilon_range()
    assert found.upper == pytest.approx(epsilon, abs=1e-3)
    assert 2.04 < found.lower < 2.0925


def test_its_curve_passes_through_its_epsilon():
    run = truncated(12, 100, 0.1, 2, 50)
    assert 1 <= EPSILONS[np.argmax(run.curve() <= 1e-5)] / run.epsilon_range().upper <= 1.01


def test_a_cap_counts_at_a_rate_of_1_unless_everyone_fits():
    whole = Training(1, 4, 4).epsilon_range()
    assert truncated(100, 100, 1, steps=4).epsilon_range() == whole
    assert truncated(99, 100, 1, steps=4).epsilon_range().upper > 2 * whole.upper
    assert truncated(5, 100, 0.1, noise=0).epsilon_range().upper == np.inf
