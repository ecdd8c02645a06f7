"""The canary check: the best attack on units that went through the real sampling, clipping and noise."""

import math
from collections.abc import Sequence

import numpy as np

from accounting.events import Event, merge
from accounting.guarantee import format_epsilon
from accounting.pricing.accountant import compose
from accounting.pricing.gaussian import gaussian_mu
from accounting.statistics import Trials
from attacks.audit.curve import has_curve
from attacks.audit.independent import ceiling_epsilon, independent_epsilon, planned_guesses
from attacks.audit.one_run import Guesses
from attacks.audit.one_shot import one_shot_estimate
from attacks.audit.scores import LEAST_SCORES, judge_curves
from attacks.audit.verdict import Check, Finding

NO_CANARY = "No canary was planted, so there is no lower bound on ε from end to end."
_DIMENSION = 10**6
_MOST_KEPT = 4 * 10**6  # scores, for the bounds that assume a curve
_MOST_EPSILON = 1000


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

    def observe_turn(self, noise_multiplier: float, seen: np.ndarray, signal: np.ndarray) -> None:
        """For public turns, where `signal` is what each canary would add to `seen`. Both must have been whitened."""
        seen = np.nan_to_num(seen, posinf=0, neginf=0)
        self.totals[: len(seen)] += signal * seen
        self._scores[: len(seen)] += signal * (seen - signal / 2) / max(noise_multiplier, 1e-6) ** 2

    @property
    def scores(self) -> np.ndarray:
        if self._rate in (0, 1):
            return self._scores + self._rate * self._pending
        return self._scores + np.logaddexp(math.log1p(-self._rate), math.log(self._rate) + self._pending)


class CanaryAttack:
    """Guesses on the canaries whose scores are largest in size, as they come in. Its memory does not grow with them.

    `places` is the number of coins that will be tossed. It and the claim fix the number of guesses before any score.
    """

    def __init__(self, places: int, claimed: Sequence[Event], epsilon: float, delta: float, alpha: float) -> None:
        self._places, self._claimed, self._epsilon, self._delta = places, claimed, epsilon, delta
        self._level = alpha / 2
        price = compose(claimed, delta)
        mu = gaussian_mu(min(price.rdp if price.pld is None else price.pld, _MOST_EPSILON), delta)
        self._guesses = planned_guesses(places, mu, delta, self._level) if places else 0
        self._sizes, self._is_right = np.empty(0), np.empty(0, dtype=bool)
        self._members = self._seen = 0
        self._kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, is_member: np.ndarray, scores: np.ndarray, totals: np.ndarray) -> None:
        """`scores` are log likelihood ratios. `totals` are each canary's share of the model's whole change."""
        if self._seen < _MOST_KEPT:
            self._kept.append((is_member, scores, totals))
        self._members, self._seen = self._members + int(is_member.sum()), self._seen + len(scores)
        sizes, is_right = np.r_[self._sizes, np.abs(scores)], np.r_[self._is_right, (scores > 0) == is_member]
        # Ties are broken without a look at the coins, which is as good as at random.
        surest = np.argpartition(-sizes, min(self._guesses, len(sizes)) - 1)[: self._guesses]
        self._sizes, self._is_right = sizes[surest], is_right[surest]

    def check(self) -> Check:
        members, others = self._members, self._seen - self._members
        check = Check("canaries", evidence={"members": members, "non_members": others})
        if min(members, others) < LEAST_SCORES:
            check.limits.append(NO_CANARY)
            return check.skip("The releases are too short to carry enough canaries.")
        assert self._seen == self._places
        guesses = Guesses(self._places, self._guesses, int(self._is_right.sum()))
        bound = independent_epsilon(*guesses, self._delta, self._level)
        shown = format_epsilon(bound, down=True)
        check.summary = f"The attack shows that ε is at least {shown}, with no assumption"
        if bound > self._epsilon:
            text = f"By the canaries' bound ε is at least {shown}, above the claimed {self._epsilon:g}."
            check.findings.append(Finding(text, "epsilon", size=bound))
        check.evidence["lower_epsilon"] = bound
        self._add_ceiling(check)
        perfect = independent_epsilon(self._places, self._guesses, self._guesses, self._delta, self._level)
        check.evidence |= {"detectable_epsilon": perfect, "one_run": guesses._asdict()}
        check.limits.append(
            f"With {members:,} canaries and no assumption, even {self._guesses:,} right guesses of as many would show "
            f"only ε = {format_epsilon(perfect)}. Canaries see the mechanism alone."
        )
        self._add_curves(check)
        return check

    def _add_ceiling(self, check: Check) -> None:
        if not has_curve(self._claimed):
            return
        ceiling = ceiling_epsilon(self._places, merge(self._claimed), self._delta, self._level)
        check.evidence["ceiling_epsilon"] = ceiling
        check.summary += f" (the ceiling for any test with these canaries is {format_epsilon(ceiling)})"
        check.limits.append(
            f"If the mechanism is as declared, no test with these canaries and no assumption shows more than "
            f"ε = {format_epsilon(ceiling)} in most runs. The gap from there to the claim is no slack in the "
            "guarantee, and more canaries narrow it."
        )

    def _add_curves(self, check: Check) -> None:
        is_member, scores, totals = map(np.concatenate, zip(*self._kept, strict=True))
        choose, test = Trials(scores[is_member], scores[~is_member]).held_out(np.random.default_rng(0))
        judge_curves(check, choose, test, self._delta, self._claimed, self._level)
        if spread := float(totals[~is_member].std()):
            cosine = float(totals[is_member].mean()) / spread / math.sqrt(_DIMENSION)
            check.evidence["one_shot_estimate"] = one_shot_estimate(cosine, _DIMENSION, delta=self._delta)
