"""Rényi DP of the Poisson-subsampled Gaussian (Mironov, Talwar and Zhang, 2019, section 3.3).

Opacus's version needs torch, and dp-accounting's overstates fractional orders at the high rates that federations
use. Both take seconds on a dense grid of orders. So the sums are vectorised here, and the tests hold them to both.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from scipy import special

from accounting.events import Event
from accounting.pricing.skellam import skellam_rdp

ORDERS = np.unique(
    np.concatenate(
        [
            np.arange(101, 200) / 100,
            np.arange(20, 110) / 10,
            np.arange(11, 257),
            np.round(np.geomspace(256, 4096, 33)),
        ]
    )
)
_IS_WHOLE = ORDERS % 1 == 0
_WHOLE = ORDERS[_IS_WHOLE]
_FRACTIONAL = ORDERS[~_IS_WHOLE]
_SERIES_TERMS = 256
_SERIES_ROUNDING = 1e-13
# Outside this range the squares over- or underflow. More noise is priced as the upper end, and less as none.
_LEAST_NOISE, _MOST_NOISE = 1e-100, 1e100


def rdp_epsilon(events: Sequence[Event], delta: float) -> float:
    """ε = min over α of [RDP(α) + ln(1 − 1/α) − ln(δα)/(α − 1)], floored at 0."""
    if not events:
        return 0.0
    converted = np.min(total_rdp(events) + np.log1p(-1 / ORDERS) - (math.log(delta) + np.log(ORDERS)) / (ORDERS - 1))
    at_infinite_order = sum(event.steps * event.pure_epsilon if event.pure else math.inf for event in events)
    return max(0.0, min(float(converted), at_infinite_order))


def classic_epsilon(events: Sequence[Event], delta: float) -> float:
    """ε = min over α of [RDP(α) + ln(1/δ)/(α − 1)] (Mironov, 2017): the looser conversion that older papers print."""
    return float(np.min(total_rdp(events) - math.log(delta) / (ORDERS - 1))) if events else 0.0


def total_rdp(events: Sequence[Event]) -> np.ndarray:
    """An upper bound on the events' RDP at each of ORDERS."""
    return sum((event.steps * _release_rdp(event) for event in events), np.zeros_like(ORDERS))


def _release_rdp(event: Event) -> np.ndarray:
    if event.skellam:
        l2, l1 = event.skellam
        return skellam_rdp(ORDERS, (min(event.noise_multiplier, _MOST_NOISE) * l2) ** 2, l2, l1)
    return _pure_rdp(event.pure_epsilon) if event.pure else step_rdp(event.sample_rate, event.noise_multiplier)


def _pure_rdp(epsilon: float) -> np.ndarray:
    """That of randomised response, which is the worst ε-DP release (Kairouz, Oh and Viswanath, 2015)."""
    if epsilon > 1e100:
        return np.full_like(ORDERS, np.inf)
    exact = (np.logaddexp(ORDERS * epsilon, (1 - ORDERS) * epsilon) - np.logaddexp(0, epsilon)) / (ORDERS - 1)
    return ORDERS * epsilon**2 / 2 if epsilon < 1e-3 else exact


@lru_cache(maxsize=512)
def step_rdp(rate: float, noise: float) -> np.ndarray:
    """An upper bound on one release's RDP at each of ORDERS, for 0 < rate ≤ 1."""
    if noise < _LEAST_NOISE:
        return np.full_like(ORDERS, np.inf)
    noise = min(noise, _MOST_NOISE)
    unsampled = ORDERS / (2 * noise**2)
    if rate == 1:
        return unsampled
    log_moments = np.empty_like(ORDERS)
    log_moments[_IS_WHOLE] = whole = _whole_log_moments(rate, noise)
    # The log moment is convex in α, so a chord bounds it wherever the series loses precision.
    chord = np.interp(_FRACTIONAL, np.r_[1, _WHOLE], np.r_[0, whole])
    series = _fractional_log_moments(rate, noise)
    log_moments[~_IS_WHOLE] = np.where(series > 0, np.minimum(series, chord), chord)
    return np.minimum(log_moments / (ORDERS - 1), unsampled)


def _log_binomial(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


@cache
def _whole_terms() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The terms i = 2…α of all whole orders, end to end: each order's term count, then α, i and ln C(α, i)."""
    counts = _WHOLE.astype(int) - 1
    order = np.repeat(_WHOLE, counts)
    index = np.concatenate([np.arange(2, count + 2) for count in counts])
    return counts, order, index, _log_binomial(order, index)


def _whole_log_moments(rate: float, noise: float) -> np.ndarray:
    """ln A(α), summed as 1 + Σ C(α, i)·qⁱ(1 − q)^(α − i)·expm1((i² − i)/2z²), in which nothing cancels."""
    counts, order, index, log_binomial = _whole_terms()
    possible = np.arange(2, _WHOLE[-1] + 1)
    exponent = possible * (possible - 1) / (2 * noise**2)
    log_expm1 = exponent + np.log(-np.expm1(-exponent))
    terms = log_binomial + index * math.log(rate) + (order - index) * math.log1p(-rate) + log_expm1[index - 2]
    starts = np.cumsum(counts) - counts
    largest = np.maximum.reduceat(terms, starts)
    return np.logaddexp(0, largest + np.log(np.add.reduceat(np.exp(terms - np.repeat(largest, counts)), starts)))


@cache
def _series_terms() -> tuple[np.ndarray, np.ndarray]:
    """ln |C(α, i)| and its sign. The tail alternates and shrinks, so ending on a positive term bounds it above."""
    order, index = _FRACTIONAL[:, None], np.arange(_SERIES_TERMS)
    sign = special.gammasgn(order - index + 1)
    sign[:, -1] = np.maximum(sign[:, -1], 0)
    return _log_binomial(order, index), sign


def _fractional_log_moments(rate: float, noise: float) -> np.ndarray:
    log_binomial, sign = _series_terms()
    index = np.arange(_SERIES_TERMS)
    rest = _FRACTIONAL[:, None] - index
    log_in, log_out = math.log(rate), math.log1p(-rate)
    crossing = noise**2 * (log_out - log_in) + 0.5

    def half(power: np.ndarray, other: np.ndarray, side: int) -> np.ndarray:
        gaussian = power * (power - 1) / (2 * noise**2) + special.log_ndtr(side * (crossing - power) / noise)
        return log_binomial + power * log_in + other * log_out + gaussian

    with np.errstate(all="ignore"):
        below, above = half(index, rest, 1), half(rest, index, -1)
        largest = np.maximum(below, above).max(axis=1, keepdims=True)
        total = (sign * (np.exp(below - largest) + np.exp(above - largest))).sum(axis=1)
        return largest[:, 0] + np.log(total) + _SERIES_ROUNDING
