"""A lower bound on ε from canaries that don't affect each other, each included by its own fair coin.

At worst, an (ε, δ) mechanism reveals a canary with chance δ, and otherwise answers as randomised response. So of r
guesses, all but the revealed ones are wrong with chance 1/(1 + e^ε) at least, and independently.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from accounting.events import Event
from accounting.pricing.mixtures import Profile
from accounting.validation import check_non_negative, check_rate
from attacks.audit.bounds import check_alpha
from attacks.audit.one_run import check_guesses, largest_rejected

_FEWEST_GUESSES = 20
_CANDIDATES = 40


def independent_p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float = 1e-5) -> float:
    """How likely this many right guesses are under (ε, δ)-DP, at most."""
    check_guesses(canaries, guesses, correct)
    epsilon, delta = check_non_negative("epsilon", epsilon), check_rate("delta", delta)
    expected = canaries * delta
    reach = 12 * math.sqrt(expected) + 30
    # Each count of revealed canaries stands for all those since the one before, as more revealed can only help.
    revealed = np.unique(np.linspace(max(0, expected - reach), min(canaries, expected + reach), 2000).astype(np.int64))
    at_most = special.bdtr(revealed, canaries, delta)
    left = np.maximum(guesses - revealed, 0)
    as_good = special.bdtr(np.minimum(guesses - correct, left), left, special.expit(-epsilon))
    return min(1.0, float(np.diff(at_most, prepend=0) @ as_good + special.bdtrc(revealed[-1], canaries, delta)))


def independent_epsilon(canaries: int, guesses: int, correct: int, delta: float = 1e-5, alpha: float = 0.05) -> float:
    """The largest ε that the guesses rule out. It assumes nothing about the mechanism, only independent canaries.

    The way to misuse it is to choose the number of guesses after seeing the scores: take it from `planned_guesses`.
    """
    check_alpha(alpha)
    return largest_rejected(lambda epsilon: independent_p_value(canaries, guesses, correct, epsilon, delta) < alpha)


def planned_guesses(canaries: int, mu: float, delta: float, alpha: float) -> int:
    """The number of guesses that is expected to show most against μ-Gaussian DP. A wrong μ costs power only."""

    def expected_bound(guesses: int) -> float:
        def surplus(t: float) -> float:
            return float(canaries * (special.ndtr(-t - mu / 2) + special.ndtr(mu / 2 - t)) - guesses)

        threshold = optimize.brentq(surplus, -1, mu / 2 + 40)
        wrong = math.ceil(canaries * special.ndtr(-threshold - mu / 2))
        return independent_epsilon(canaries, guesses, max(0, guesses - wrong), delta, alpha)

    most = max(1, canaries // 4)
    return max(np.geomspace(min(_FEWEST_GUESSES, most), most, _CANDIDATES).astype(int).tolist(), key=expected_bound)


def ceiling_epsilon(canaries: int, events: Sequence[Event], delta: float, alpha: float) -> float:
    """No test on these canaries shows a larger ε in more than half of its runs, if the mechanism is as declared.

    Moving a share τ = (δ(ε) − δ)·e^(−ε) of a canary's outputs into the tail makes the mechanism (ε, δ)-DP. With m
    canaries no output is moved with chance e^(−mτ), so a test refutes that ε with a chance of at most α·e^(mτ).
    """
    profile, share = Profile(events), math.log(0.5 / alpha) / canaries

    def surplus(epsilon: float) -> float:
        return min(profile.upper_epsilon(delta + share * math.exp(epsilon)), 1e3) - epsilon

    return float(optimize.brentq(surplus, 0, -math.log(share) + 1, xtol=1e-4)) if 0 < share < 1 else 0.0
