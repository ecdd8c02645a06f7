"""Pairs of laws that are not two mixtures: those on a finite set of outputs, and those made from two others."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from accounting.pricing.composition import Bins, Pair, intervals

_LOG_NEGLIGIBLE = -55.0


@dataclass(frozen=True)
class DiscretePair:
    """Laws on a finite set of outputs, which are binned by `scores`. An upper bound needs those to be the losses."""

    log_p: np.ndarray
    log_q: np.ndarray
    scores: np.ndarray

    def swapped(self) -> "DiscretePair":
        return DiscretePair(self.log_q, self.log_p, -self.scores)

    def finest_interval(self, steps: int) -> tuple[float, float]:
        likely = self.log_p > _LOG_NEGLIGIBLE
        return intervals(self.scores[likely], self.log_p[likely], steps, 64)

    def binned(self, interval: float) -> Bins:
        """Outputs above all that P is likely to give join the top bin, and those below lie beyond the first edge."""
        levels = np.floor(self.scores / interval)
        likely = levels[self.log_p > _LOG_NEGLIGIBLE]
        first, last = int(likely.min()), int(likely.max())
        places = (levels.clip(first - 1, last) - first + 1).astype(int)
        log_p, log_q = np.full((2, last - first + 3), -np.inf)
        np.logaddexp.at(log_p, places, self.log_p)
        np.logaddexp.at(log_q, places, self.log_q)
        return Bins(first, log_p, log_q)


@dataclass(frozen=True)
class SplicedPair:
    """A pair that dominates a release whose worst data differ between the two directions (Dong, Roth and Su, 2022).

    At every ε ≥ 0, `forward` is the worst pair of P against Q, and `backward` that of Q against P. Only their positive
    losses are used. What chance is left over has no loss.
    """

    forward: Pair
    backward: Pair

    def finest_interval(self, steps: int) -> tuple[float, float]:
        accurate, affordable = zip(*(p.finest_interval(steps) for p in (self.forward, self.backward)), strict=True)
        return min(accurate), max(affordable)

    def binned(self, interval: float) -> Bins:
        gain_p, gain_q = _positive(self.forward.binned(interval))
        drop_q, drop_p = _positive(self.backward.binned(interval))
        with np.errstate(divide="ignore"):
            left_over = np.log(-np.expm1(min(0.0, special.logsumexp(np.r_[gain_p, drop_p]))))
        gain_p[0], gain_q[0] = np.logaddexp(gain_p[0], left_over), np.logaddexp(gain_q[0], left_over)
        return Bins(1 - len(drop_p), np.r_[drop_p[::-1], gain_p], np.r_[drop_q[::-1], gain_q])


@dataclass(frozen=True)
class EitherPair:
    """A release that is the `rare` pair's with some chance, and else the `usual` one's. The attacker learns which."""

    usual: Pair
    rare: Pair
    chance: float

    def finest_interval(self, steps: int) -> tuple[float, float]:
        (usual, first), (rare, second) = (pair.finest_interval(steps) for pair in (self.usual, self.rare))
        return float(np.sqrt((1 - self.chance) * usual**2 + self.chance * rare**2)), max(first, second)

    def binned(self, interval: float) -> Bins:
        parts = [pair.binned(interval) for pair in (self.usual, self.rare)]
        first = min(part.first_edge for part in parts)
        logs = np.full((2, max(part.first_edge + len(part.log_p) for part in parts) - first), -np.inf)
        for part, log_chance in zip(parts, (special.xlog1py(1, -self.chance), np.log(self.chance)), strict=True):
            # What lies beyond a part's own edges stays beyond the joint ones.
            places = np.r_[0, part.first_edge - first + np.arange(1, len(part.log_p) - 1), -1]
            logs[:, places] = np.logaddexp(logs[:, places], log_chance + np.array([part.log_p, part.log_q]))
        return Bins(first, *logs)


def _positive(bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """ln P and ln Q of the bins from a loss of 0 up, and of the one beyond them."""
    empty = np.full(max(0, bins.first_edge) + 1, -np.inf)
    start = min(1 + max(0, -bins.first_edge), len(bins.log_p) - 1)
    padding = empty if start == len(bins.log_p) - 1 else empty[1:]
    return np.r_[padding, bins.log_p[start:]], np.r_[padding, bins.log_q[start:]]
