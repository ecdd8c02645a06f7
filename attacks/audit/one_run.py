"""Lower bounds from one training run, in which each of m canaries was included by its own fair coin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from accounting.pricing.gaussian import gaussian_epsilon
from accounting.statistics import Trials, rate_upper_limit
from accounting.validation import InvalidValueError, check_count, check_delta, check_non_negative, check_rate
from attacks.audit.bounds import check_alpha

_LARGEST_BOUND = 64.0


class Guesses(NamedTuple):
    canaries: int
    guesses: int
    correct: int


def steinke_p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float = 1e-5) -> float:
    """How likely this many right guesses are under (ε, δ)-DP, at most (Steinke, Nasr and Jagielski, 2023)."""
    check_guesses(canaries, guesses, correct)
    epsilon, delta = check_non_negative("epsilon", epsilon), check_rate("delta", delta)
    counts = np.arange(guesses + 1.0)
    choices = special.gammaln(guesses + 1) - special.gammaln(counts + 1) - special.gammaln(guesses - counts + 1)
    masses = np.exp(choices + counts * special.log_expit(epsilon) + (guesses - counts) * special.log_expit(-epsilon))
    just_below = np.cumsum(masses[:correct][::-1]) / np.arange(1, correct + 1)
    return min(1.0, float(masses[correct:].sum() + 2 * canaries * delta * just_below.max(initial=0)))


def steinke_epsilon(canaries: int, guesses: int, correct: int, delta: float = 1e-5, alpha: float = 0.05) -> float:
    """A lower bound on ε from guesses about one training run (Steinke, Nasr and Jagielski, 2023), for any mechanism.

    The way to misuse it is to search over the number of guesses on the canaries that it counts.

    Args:
        canaries: How many records were each included or left out by a fair coin.
        guesses: How many of those coins the attack guessed.
        correct: How many guesses were right.
        delta: The claim's δ.
        alpha: The chance that the bound is above the true ε.

    >>> round(steinke_epsilon(canaries=100, guesses=100, correct=75, delta=0), 2)
    0.7
    """
    check_alpha(alpha)
    return largest_rejected(lambda epsilon: steinke_p_value(canaries, guesses, correct, epsilon, delta) < alpha)


def fdp_epsilon(canaries: int, guesses: int, correct: int, delta: float = 1e-5, alpha: float = 0.05) -> float:
    """A lower bound on ε from guesses about one training run, by f-DP (Mahloujifar, Melis and Chaudhuri, 2024).

    It holds only if the trade-off curve is Gaussian. The arguments are those of `steinke_epsilon`.
    """
    check_guesses(canaries, guesses, correct)
    check_alpha(alpha)

    def rejects(mu: float) -> bool:
        right, wrong = alpha * correct / canaries, alpha * (guesses - correct) / canaries
        for count in reversed(range(correct)):
            needed = float(special.ndtr(special.ndtri(right) - mu))
            if needed <= wrong or right + wrong > guesses / canaries:
                break
            right, wrong = min(1.0, right + (needed - wrong) * count / (guesses - count)), needed
        return right + wrong > guesses / canaries

    return gaussian_epsilon(largest_rejected(rejects), check_delta(delta))


def held_out_guesses(trials: Trials, generator: np.random.Generator, alpha: float) -> Guesses:
    """Guess "member" for the top scores and "not" for the bottom ones, in shares chosen on a separate quarter."""
    sides = [trials.members, trials.others]
    fewer, total = min(map(len, sides)), sum(map(len, sides))
    if rate_upper_limit(fewer, total, 0.01) < 0.5:
        # Fair coins did not make these groups, and always guessing the larger one would pass for an attack.
        sides = [side[generator.random(len(side)) < fewer / len(side)] for side in sides]
    order = generator.permutation(sum(map(len, sides)))
    scores, is_member = np.concatenate(sides)[order], order < len(sides[0])
    # The shuffle also breaks ties at random, or a file sorted by membership would give itself away.
    choose, test = (
        is_member[part][np.argsort(-scores[part], kind="stable")]
        for part in np.split(np.arange(len(order)), [len(order) // 4])
    )
    shares = np.r_[0, np.geomspace(1 / max(2, len(choose)), 0.5, 24)]
    tops, bottoms = (grid.ravel()[1:] for grid in np.meshgrid(shares, shares))
    made, correct = _guess(choose, tops, bottoms)
    best = np.argmin(rate_upper_limit(made - correct, made, alpha))
    made, correct = _guess(test, tops[best], bottoms[best])
    return Guesses(len(test), int(made), int(correct))


def _guess(ranked: np.ndarray, top_share: np.ndarray, bottom_share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    top, bottom = (np.floor(share * len(ranked)).astype(int) for share in (top_share, bottom_share))
    return top + bottom, np.r_[0, np.cumsum(ranked)][top] + np.r_[0, np.cumsum(~ranked[::-1])][bottom]


def largest_rejected(rejected: Callable[[float], bool]) -> float:
    low, high = 0.0, _LARGEST_BOUND
    if not rejected(low):
        return low
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (middle, high) if rejected(middle) else (low, middle)
    return low


def check_guesses(canaries: int, guesses: int, correct: int) -> None:
    if not check_count("correct", correct) <= check_count("guesses", guesses) <= check_count("canaries", canaries, 1):
        raise InvalidValueError("guesses", f"must be from correct ({correct}) to canaries ({canaries}), not {guesses}")
