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
    """max ln((1 − δ − FNR⁺)/FPR⁺) over both directions. It assumes nothing about the mechanism.

    The way to misuse it is to choose the threshold on the trials that it counts.
    """
    return float(epsilon_from_errors(*error_limits(tp, fn, fp, tn, alpha), check_rate("delta", delta)))


def gaussian_bound(tp: int, fn: int, fp: int, tn: int, delta: float = 1e-5, alpha: float = 0.05) -> GaussianBound:
    """μ ≥ −Φ⁻¹(FPR⁺) − Φ⁻¹(FNR⁺) (Nasr et al., 2023). Its ε holds only if the trade-off curve is Gaussian."""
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
