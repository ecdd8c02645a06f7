"""Lower bounds on ε from an attack's errors in independent trials, at a threshold that was fixed beforehand."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from accounting.pricing.gaussian import gaussian_epsilon
from accounting.statistics import Trials, epsilon_from_errors, rate_upper_limit
from accounting.validation import InvalidValueError, check_count, check_delta, check_rate


class GaussianBound(NamedTuple):
    mu: float
    epsilon: float


def clopper_pearson_epsilon(tp: int, fn: int, fp: int, tn: int, delta: float = 1e-5, alpha: float = 0.05) -> float:
    """A lower bound on ε from an attack's errors in independent trials (Jagielski et al., 2020), for any mechanism.

    It is ln((1 − δ − FNR⁺)/FPR⁺) or its mirror image, whichever is larger, with Clopper-Pearson upper limits on both
    error rates. The way to misuse it is to choose the threshold on the trials that it counts.

    Args:
        tp: Members that the attack named.
        fn: Members that it missed.
        fp: Non-members that it named.
        tn: Non-members that it passed over.
        delta: The claim's δ.
        alpha: The chance that the bound is above the true ε.

    >>> round(clopper_pearson_epsilon(tp=1000, fn=0, fp=0, tn=1000), 1)
    5.6
    """
    return float(epsilon_from_errors(*error_limits(tp, fn, fp, tn, alpha), check_rate("delta", delta)))


def gaussian_bound(tp: int, fn: int, fp: int, tn: int, delta: float = 1e-5, alpha: float = 0.05) -> GaussianBound:
    """Lower bounds on Gaussian DP's μ, and on its ε, from an attack's errors (Nasr et al., 2023).

    μ ≥ −Φ⁻¹(FPR⁺) − Φ⁻¹(FNR⁺). The ε holds only if the trade-off curve is Gaussian. The arguments are those of
    `clopper_pearson_epsilon`.
    """
    mu = float(mu_from_errors(*error_limits(tp, fn, fp, tn, alpha)))
    return GaussianBound(mu, gaussian_epsilon(mu, check_delta(delta)))


def error_limits(tp: int, fn: int, fp: int, tn: int, alpha: float) -> tuple[float, float]:
    """FPR⁺ and FNR⁺, each at α/2."""
    for name, count in (("tp", tp), ("fn", fn), ("fp", fp), ("tn", tn)):
        check_count(name, count)
    level = check_alpha(alpha) / 2
    return float(rate_upper_limit(fp, fp + tn, level)), float(rate_upper_limit(fn, fn + tp, level))


def mu_from_errors(false_positives: ArrayLike, false_negatives: ArrayLike) -> np.ndarray:
    """Clamped at zero: the absolute value would turn a useless attack into a large bound."""
    return np.maximum(0.0, -special.ndtri(false_positives) - special.ndtri(false_negatives))


def held_out_error_limits(choose: Trials, test: Trials, alpha: float) -> tuple[float, float]:
    """FPR⁺ and FNR⁺ on `test`, at the threshold with the largest Gaussian bound on `choose`."""
    thresholds = choose.thresholds()
    best = thresholds[np.argmax(mu_from_errors(*choose.error_limits(thresholds, alpha)))]
    false_positives, false_negatives = test.error_limits(best, alpha)
    return float(false_positives), float(false_negatives)


def check_alpha(alpha: float) -> float:
    if not 0 < check_rate("alpha", alpha) <= 0.5:
        raise InvalidValueError("alpha", f"is the chance of a false alarm, above 0 and at most 0.5, not {alpha!r}")
    return alpha
