"""Means with 95% intervals, and differences between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import Literal

import numpy as np
from scipy import special

from reports.metrics import Metric
from reports.results import Folds, Interval

_NORMAL = 1.96
Outcome = Literal["better", "worse", "no difference", "can't tell", "not computed"]
Run = tuple[float, Folds]
"""A repeat's score, and the parts of its sampling error."""


def _student(samples: int) -> float:
    return float(special.stdtrit(max(1, samples - 1), 0.975))


def _margin(sampling: float, critical: float, values: Sequence[float]) -> float:
    """That of the mean of repeats, from the variance that they share, with its critical value, and their spread."""
    spread = variance(values) / len(values) if len(values) > 1 else 0.0
    total = sampling + spread
    return (critical * sampling + _student(len(values)) * spread) / math.sqrt(total) if total else 0.0


@dataclass(frozen=True)
class Estimate:
    """A mean, with its 95% interval if it has one. `uncut` is the interval before it was cut to a metric's range."""

    mean: float
    interval: Interval | None = None
    uncut: Interval | None = None

    @property
    def margin(self) -> float | None:
        """Half the interval's width, before any cut: one that reaches a limit is no more certain for that."""
        whole = self.uncut or self.interval
        return None if whole is None else (whole[1] - whole[0]) / 2

    def within(self, metric: Metric) -> "Estimate":
        """This estimate, without the values that the metric can't take."""
        if self.interval is None:
            return self
        cut = max(self.interval[0], metric.limits[0]), min(self.interval[1], metric.limits[1])
        return self if cut == self.interval else replace(self, interval=cut, uncut=self.interval)

    @classmethod
    def over_repeats(cls, runs: Sequence[tuple[float | None, float | None]], metric: Metric) -> "Estimate | None":
        """The mean of repeats, each with the standard error from sampling the test rows.

        Repeats share those rows, so only their own spread shrinks with their number. The two variances add, and weight
        their critical values as in Cochran and Cox's test. Without the standard errors there is no interval.
        """
        values = [value for value, _ in runs if value is not None]
        errors = [error for value, error in runs if value is not None and error is not None]
        if not errors:
            return cls(fmean(values)) if values else None
        mean, margin = fmean(values), _margin(fmean(errors) ** 2, _NORMAL, values)
        return cls(mean, (mean - margin, mean + margin)).within(metric)

    @classmethod
    def averaged(cls, runs: Sequence[tuple[float | None, Interval | None]]) -> "Estimate | None":
        """The mean of repeats of an attack. They share their records, so intervals are averaged and not narrowed."""
        means = [value for value, _ in runs if value is not None]
        intervals = [interval for _, interval in runs if interval is not None]
        if not means:
            return None
        lows, highs = [low for low, _ in intervals], [high for _, high in intervals]
        return cls(fmean(means), (fmean(lows), fmean(highs)) if intervals else None)


@dataclass(frozen=True)
class Comparison:
    """How much better one estimate is than another, with the 95% margin of that gain. A loss is a negative gain.

    `most_loss` is the largest loss that the intervals allow. A difference matters from the size `material`.
    """

    gain: float = 0.0
    margin: float | None = None
    most_loss: float = 0.0
    material: float = 0.0
    is_paired: bool = False

    @classmethod
    def of(cls, own: Estimate | None, other: Estimate | None, metric: Metric) -> "Comparison":
        if own is None or other is None or own.interval is None or other.interval is None:
            return cls()
        if not metric.higher_is_better:
            gain, farthest = other.mean - own.mean, own.interval[1] - other.interval[0]
        else:
            gain, farthest = own.mean - other.mean, other.interval[1] - own.interval[0]
        margin = math.hypot(own.margin or 0, other.margin or 0)
        material = metric.material * (abs(other.mean) if metric.is_relative else 1)
        return cls(gain, margin, min(margin - gain, farthest), material)

    @classmethod
    def paired(cls, own: Sequence[Run], other: Sequence[Run], metric: Metric) -> "Comparison":
        """From two or more repeats with the same seeds, in the same order, and the same folds of the test rows.

        What a seed or a test row does to both sides cancels. The rest adds up as in `Estimate.over_repeats`.
        """
        pairs = list(zip(own, other, strict=True))
        gains = [(a - b) * (1 if metric.higher_is_better else -1) for (a, _), (b, _) in pairs]
        parts = np.mean([np.subtract(a.errors, b.errors) for (_, a), (_, b) in pairs], axis=0)
        floor = max(folds.least_error for _, folds in (*own, *other))
        sampling = float(len(parts) * parts.var(ddof=1)) + floor**2
        gain, margin = fmean(gains), _margin(sampling, _student(len(parts)), gains)
        material = metric.material * (abs(fmean(score for score, _ in other)) if metric.is_relative else 1)
        return cls(gain, margin, margin - gain, material, is_paired=True)

    @property
    def outcome(self) -> Outcome:
        """There is "no difference" only if the interval also rules out one that matters."""
        if self.margin is None:
            return "not computed"
        if abs(self.gain) <= self.margin:
            return "no difference" if abs(self.gain) + self.margin <= self.material else "can't tell"
        return "better" if self.gain > 0 else "worse"
