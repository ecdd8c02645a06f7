"""Means with 95% intervals, and differences between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from scipy import special

from reports.metrics import Metric
from reports.results import Interval

_NORMAL = 1.96
Outcome = Literal["better", "worse", "no difference", "not computed"]


@dataclass(frozen=True)
class Estimate:
    """A mean, with its 95% interval if it has one."""

    mean: float
    interval: Interval | None = None

    @property
    def margin(self) -> float | None:
        """Half the interval's width."""
        return None if self.interval is None else (self.interval[1] - self.interval[0]) / 2

    @classmethod
    def over_repeats(cls, runs: Sequence[tuple[float | None, float | None]]) -> "Estimate | None":
        """The mean of repeats, each with the standard error from sampling the test rows.

        Repeats share those rows, so only their own spread shrinks with their number. The two variances add, and weight
        their critical values as in Cochran and Cox's test. Without the standard errors there is no interval.
        """
        values = [value for value, _ in runs if value is not None]
        errors = [error for value, error in runs if value is not None and error is not None]
        if not errors:
            return cls(fmean(values)) if values else None
        sampling, spread = fmean(errors) ** 2, variance(values) / len(values) if len(values) > 1 else 0.0
        student = float(special.stdtrit(max(1, len(values) - 1), 0.975))
        mean, total = fmean(values), sampling + spread
        margin = (_NORMAL * sampling + student * spread) / math.sqrt(total) if total else 0.0
        return cls(mean, (mean - margin, mean + margin))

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
    """How much better one estimate is than another, with the 95% margin of that gain. A loss is a negative gain."""

    gain: float = 0.0
    margin: float | None = None

    @classmethod
    def of(cls, own: Estimate | None, other: Estimate | None, metric: Metric) -> "Comparison":
        if own is None or other is None or own.margin is None or other.margin is None:
            return cls()
        gain = own.mean - other.mean
        return cls(gain if metric.higher_is_better else -gain, math.hypot(own.margin, other.margin))

    @property
    def outcome(self) -> Outcome:
        if self.margin is None:
            return "not computed"
        if abs(self.gain) <= self.margin:
            return "no difference"
        return "better" if self.gain > 0 else "worse"
