"""Assertions about a numeric mechanism's parts. A statistical one fails a correct one about once in a million calls."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from accounting.statistics import ROUNDING, correlated_rows, deviation_limits
from accounting.testing.calls import check_signature
from accounting.testing.deadline import off_the_clock
from accounting.validation import check_count, check_positive

Mechanism = Callable[[np.ndarray, np.random.Generator], ArrayLike]
_LEVEL = 1e-6
_SLACK = 1e-4


def assert_sensitivity(mechanism: Mechanism, pair: tuple[np.ndarray, np.ndarray], bound: float, norm: int = 2) -> None:
    """Fail unless a mechanism's outputs on two neighbours, with the same noise, are finite and close enough.

    Args:
        mechanism: `mechanism(data, rng)`, which returns numbers and draws all its noise from `rng`.
        pair: Two neighbouring data sets, as from `neighbours`.
        bound: The sensitivity that is claimed.
        norm: The order of the norm in which it is claimed.

    >>> pair = np.zeros((0, 1)), np.array([[5.0]])
    >>> assert_sensitivity(lambda data, rng: data.sum() + rng.normal(), pair, bound=1)
    Traceback (most recent call last):
    AssertionError: one row moves the output by 5, above the bound of 1
    """
    bound, shifts = check_positive("bound", bound), []
    for seed in (0, 1):
        first, second = (_outputs(mechanism, data, 1, seed)[0] for data in pair)
        _require(
            first.shape == second.shape, f"the output has {first.size} values on one side, {second.size} on the other"
        )
        _require(np.isfinite([first, second]).all(), f"the output is not finite: {first} and {second}")
        shifts.append(second - first)
    moved, disagreement = (float(np.linalg.norm(shift, norm)) for shift in (shifts[0], shifts[0] - shifts[1]))
    _require(
        disagreement <= 1e-2 * max(bound, moved),
        "the noise does not cancel between neighbours: it depends on the data, or does not come from rng",
    )
    _require(moved <= bound * (1 + _SLACK), f"one row moves the output by {moved:.6g}, above the bound of {bound:g}")


@off_the_clock()
def assert_noise_scale(
    mechanism: Mechanism,
    data: np.ndarray,
    scale: float,
    *,
    noise: Literal["gaussian", "laplace"] = "gaussian",
    runs: int = 2000,
) -> None:
    """Fail unless the noise on each of a mechanism's values, and on all of them together, has the claimed scale.

    Args:
        mechanism: `mechanism(data, rng)`, which returns numbers.
        data: The one data set that it is run on.
        scale: The standard deviation of Gaussian noise, or the scale of Laplace noise.
        noise: Which of the two is claimed.
        runs: The number of calls, at least 100. More can show a smaller error.
    """
    outputs = _finite_outputs(mechanism, data, runs) / check_positive("scale", scale)
    if noise == "laplace":
        # Twice the size of Laplace noise is χ² with two degrees of freedom.
        sums, count, power = 2 * np.abs(outputs - np.median(outputs, 0)).sum(0), 2 * (runs - 1), 2
    else:
        sums, count, power = runs * outputs.var(0), runs - 1, 1
    totals, counts = np.r_[sums.sum(), sums], np.r_[count * len(sums), np.full(len(sums), count)]
    lows, highs = (limit**power for limit in deviation_limits(totals, counts, _LEVEL / 2 / len(totals)))
    for place in np.flatnonzero((highs < 1 - ROUNDING) | (lows > 1 + ROUNDING)):
        measured = scale * (totals[place] / counts[place]) ** (power / 2)
        raise AssertionError(
            f"the noise{f' of value {place - 1}' if place else ''} has scale {measured:.4g}, not {scale:g}"
        )


@off_the_clock()
def assert_independent(mechanism: Mechanism, data: np.ndarray, *, runs: int = 1000) -> None:
    """Fail if a mechanism's value never varies, or two are correlated, within a call or from one call to the next.

    Args:
        mechanism: `mechanism(data, rng)`, which returns numbers.
        data: The one data set that it is run on.
        runs: The number of pairs of calls.
    """
    outputs = _finite_outputs(mechanism, data, 2 * runs)
    size, columns = outputs.shape[1], outputs.reshape(runs, -1).T
    _require(np.ptp(columns, axis=1).all(), "a value is the same in every call, so its noise is missing or reused")
    # Normal scores of the ranks make the test hold for any kind of noise. Ties are broken at random.
    ranks = np.lexsort((np.random.default_rng(0).random(columns.shape), columns)).argsort()
    if alike := correlated_rows(special.ndtri((ranks + 0.5) / runs), _LEVEL):
        first, second, correlation = alike
        when = "in one call" if first // size == second // size else "of the next call"
        raise AssertionError(
            f"value {first % size} and value {second % size} {when} have correlation {correlation:.2f}"
        )


def _outputs(mechanism: Mechanism, data: np.ndarray, runs: int, seed: int) -> np.ndarray:
    check_signature(mechanism, needs_rng=True)
    generator = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        outputs = [np.ravel(np.asarray(mechanism(np.array(data), generator))).astype(np.float64) for _ in range(runs)]
    _require(len({len(output) for output in outputs}) == 1, "the output's size varies from call to call")
    return np.array(outputs)


def _finite_outputs(mechanism: Mechanism, data: np.ndarray, runs: int) -> np.ndarray:
    outputs = _outputs(mechanism, data, check_count("runs", runs, least=100), 0)
    _require(np.isfinite(outputs).all(), "the output is not finite")
    return outputs


def _require(holds: object, problem: str) -> None:
    """Not an assert statement, which python -O would drop."""
    if not holds:
        raise AssertionError(problem)
