"""Tests on rows of noise, one for each run or step, whether it was watched or worked out from outputs."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import special

from accounting import statistics
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.subject import LEVEL, UndecidedError
from attacks.audit.verdict import Finding

_SAME_NOISE, _MOST_TENSORS, _MOST_VALUES = 0.98, 24, 2**17
PREDICTABLE = "predictable noise: it is the same after fresh starts, as from a constant seed"


def shared_by_tensors(parts: dict[str, np.ndarray]) -> Finding | None:
    """`parts` are each tensor's noise, [runs, values]."""
    names = list(parts)[:: -(-len(parts) // _MOST_TENSORS)] if parts else []
    parts = {name: parts[name][:, :4096] for name in names}
    for (first, ours), (second, theirs) in combinations(parts.items(), 2):
        length = min(ours.shape[1], theirs.shape[1])
        ours, theirs = unit_rows(ours[:, :length]), unit_rows(theirs[:, :length])
        correlation = float((ours * theirs).sum(1).mean())
        if abs(correlation) > statistics.correlation_limit(ours.size * 5 / 6, LEVEL):
            text = f"The noise of {first!r} and of {second!r} has correlation {correlation:.2f}."
            return Finding(text, subject=second, size=correlation)
    for name, rows in parts.items():
        standard = unit_rows(rows[::2]) * rows.shape[1] ** 0.5
        if rows.shape[1] >= 100 and (repeat := statistics.repeated_within_rows(standard, LEVEL / 100)):
            text = f"The noise of {name!r} has correlation {repeat[1]:.2f} between values {repeat[0]} apart."
            return Finding(text, subject=name, size=repeat[1])
    return None


def repeated_rows(parts: dict[str, np.ndarray]) -> tuple[str, int, int] | None:
    """A tensor, and two rows in which it has the same noise."""
    for name, rows in parts.items():
        alike = statistics.correlated_rows(rows[:, :256], LEVEL) if rows.shape[1] >= 32 else None
        if alike and abs(alike[2]) > _SAME_NOISE:
            return name, alike[0], alike[1]
    return None


def shared_by_steps(parts: dict[str, np.ndarray], steps: Sequence[int]) -> Finding | None:
    """`parts` have a row for each of `steps`. Noise that is correlated, and not the same, may be so by design."""
    if repeat := repeated_rows(parts):
        name, first, second = repeat[0], steps[repeat[1]], steps[repeat[2]]
        return Finding(f"Steps {first + 1:,} and {second + 1:,} add the same noise to {name!r}.", subject=name, size=1)
    if parts and (alike := statistics.correlated_rows(np.concatenate(list(parts.values()), 1), LEVEL)):
        raise UndecidedError(
            f"The noise of steps {steps[alike[0]] + 1:,} and {steps[alike[1]] + 1:,} has correlation {alike[2]:.2f}. "
            "That may be by design, as with momentum or a matrix mechanism. Audit the code without it."
        )
    return None


def distance_from_kind(standard: np.ndarray, is_laplace: bool, runs: int) -> float | None:
    """Kolmogorov's distance from Gaussian or Laplace noise, if chance does not explain it.

    `standard` has variance 1, and the mean of `runs` runs has been taken from it, which rounds Laplace's peak.
    """
    distance = statistics.distance_from_normal(as_normal(standard.ravel()[:_MOST_VALUES], is_laplace), LEVEL)
    return distance if distance and distance > is_laplace * (0.012 + 0.2 / runs) else None


def as_normal(standard: np.ndarray, is_laplace: bool) -> np.ndarray:
    """Noise of variance 1, mapped to standard normal values."""
    if not is_laplace:
        return standard
    return np.copysign(special.ndtri(np.exp(-np.minimum(np.abs(standard) * 2**0.5, 50)) / 2), standard)


def wrong_kind(declared: Declared) -> Finding:
    """For noise that is surely of the other kind. Gaussian is the default, so the claim may only lack a key."""
    if declared.is_laplace:
        return Finding("The noise is Gaussian, and Laplace noise is declared.")
    raise UndecidedError(
        'The noise is Laplace and not Gaussian. Declare it with noise = "laplace", or --noise laplace.'
    )


def cut_tail(standard: np.ndarray) -> Finding | None:
    """A value beyond the noise's reach would give its record away."""
    largest = float(np.abs(standard).max())
    if standard.size * 2 * special.ndtr(-1.02 * largest) < -np.log(LEVEL):
        return None
    text = f"The noise is bounded: none of {standard.size:,} values lies beyond {largest:.2f} standard deviations."
    return Finding(f"{text} A record can move a value past that, which gives it away.", size=largest)


def varying_scale(groups: dict[str, np.ndarray]) -> Finding | None:
    """For residuals by kind of batch. The error is taken from the runs, so that a scale drawn at random passes."""
    logs = [np.log(np.mean(rows**2, axis=1) * len(rows) / (len(rows) - 1)) / 2 for rows in groups.values()]
    counts, means = np.array([len(log) for log in logs]), np.array([log.mean() for log in logs])
    freedom = int(counts.sum() - 2 * len(logs))
    spread = np.sqrt(sum(len(log) * log.var() for log in logs) / freedom)
    most, least = int(np.argmax(means)), int(np.argmin(means))
    margin = -special.stdtrit(freedom, LEVEL) * spread * np.sqrt(1 / counts[most] + 1 / counts[least])
    if means[most] - means[least] <= margin + statistics.ROUNDING:
        return None
    ratio, names = float(np.exp(means[most] - means[least])), list(groups)
    text = f"The noise is {ratio:.3g} times as large with {names[most]} as with {names[least]}"
    return Finding(f"{text}, so its scale reveals the data.", size=ratio)


def on_a_lattice(planted: np.ndarray, without: np.ndarray) -> Finding | None:
    """For results on two neighbours, [runs, values]: does a value recur with one far more often than across both?

    Noise of low precision does that, since it leaves the sum's last bits. Rounding after the noise does not.
    """
    planted, without = planted[:, :_MOST_VALUES], without[:, :_MOST_VALUES]
    own = _ties(planted) + _ties(without)
    across = _ties(np.concatenate([planted, without])) - own
    # Each coordinate counts once at most, so that a few which never move decide nothing.
    only_own, only_across = int(((own > 0) & (across == 0)).sum()), int((across > 0).sum())
    if special.bdtr(only_across, only_own + only_across, 0.25) > LEVEL:
        return None
    text = (
        "The noise has less precision than the sum, whose last bits therefore survive: "
        f"{only_own:,} values recur exactly with the same batch, and {only_across:,} with its neighbour."
    )
    return Finding(f"{text} Draw the noise in the precision of the sum.", size=only_own / max(1, only_across))


def _ties(rows: np.ndarray) -> np.ndarray:
    return (np.diff(np.sort(rows, axis=0), axis=0) == 0).sum(0)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """So that a run with far more noise than the others can't pass for a correlation."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
