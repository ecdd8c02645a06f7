"""The canary check: the best attack on units that went through the real sampling, clipping and noise."""

import math
from collections.abc import Sequence

import numpy as np

from accounting.guarantee import format_epsilon
from accounting.plan import Event
from accounting.statistics import Trials, held_out_epsilon
from attacks.audit.one_shot import one_shot_estimate
from attacks.audit.scores import LEAST_SCORES, judge_bounds
from attacks.audit.verdict import Check

_DIMENSION = 10**6


class CanaryScores:
    """For a possible canary on each coordinate, Σ over samples of ln(1 − q + q·likelihood ratio of its releases)."""

    def __init__(self, coordinates: int) -> None:
        self.totals = np.zeros(coordinates)
        self._scores = np.zeros(coordinates)
        self._pending = np.zeros(coordinates)
        self._draw: int | None = None
        self._rate = 0.0

    def observe(self, draw: int, rate: float, noise_multiplier: float, seen: np.ndarray, laplace: bool = False) -> None:
        """`seen` is a release less the data's share, in clip norms: the attacker knows every other unit."""
        if draw != self._draw:
            self._scores, self._draw, self._rate = self.scores, draw, rate
            self._pending[:] = 0
        seen, noise = np.nan_to_num(seen[: len(self.totals)], posinf=0, neginf=0), max(noise_multiplier, 1e-6)
        self.totals[: len(seen)] += seen
        self._pending[: len(seen)] += (abs(seen) - abs(seen - 1)) / noise if laplace else (seen - 0.5) / noise**2

    @property
    def scores(self) -> np.ndarray:
        if self._rate in (0, 1):
            return self._scores + self._rate * self._pending
        return self._scores + np.logaddexp(math.log1p(-self._rate), math.log(self._rate) + self._pending)


def check_canaries(
    scores: Trials, totals: Trials, claimed: Sequence[Event], epsilon: float, delta: float, alpha: float
) -> Check:
    """`totals` are each canary's share of the model's whole change, which is all that Andrew's estimate sees."""
    check = Check("canaries", evidence={"members": len(scores.members), "non_members": len(scores.others)})
    if min(len(scores.members), len(scores.others)) < LEAST_SCORES:
        check.summary = "No release has room for canaries."
        check.limits.append("No canary was planted, so there is no lower bound on ε from end to end.")
        return check
    choose, test = scores.held_out(np.random.default_rng(0))
    bounds = {"Clopper-Pearson": held_out_epsilon(choose, test, delta, alpha / 2)}
    judge_bounds(check, bounds, choose, test, epsilon, delta, claimed, alpha / 2)
    if spread := float(totals.others.std()):
        cosine = float(totals.members.mean()) / spread / math.sqrt(_DIMENSION)
        check.evidence["one_shot_estimate"] = one_shot_estimate(cosine, _DIMENSION, delta=delta)
    check.limits.append(
        f"With {len(scores.members):,} canaries and no assumption, even a perfect attack could show at most "
        f"ε = {format_epsilon(check.evidence['detectable_epsilon'])}. Canaries see the mechanism alone."
    )
    return check
