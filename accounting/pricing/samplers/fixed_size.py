"""Fixed-size batches: each is a fresh uniform draw without replacement.

A row that is drawn takes another's place. So the worst data have every other row pull the opposite way, and the row
moves a sum by two clip norms. For adding or removing one row that is Poisson's pair at half the noise (Lebeda et al.,
2024).
"""

import logging
import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from accounting.events import Event
from accounting.pricing.composition import Composition, Pair
from accounting.pricing.curves import EPSILONS, Curve, poisson_curve, unsampled_curve
from accounting.pricing.mixtures import LEAST_NOISE, Mixture, MixturePair, binomial_logs
from accounting.pricing.pairs import DiscretePair, SplicedPair
from accounting.pricing.pld import within_range
from accounting.pricing.samplers.poisson import poisson_lower, poisson_range
from accounting.pricing.samplers.ranges import (
    EXTREME,
    EpsilonRange,
    Neighbours,
    can_be_priced,
    eased,
    unsampled_epsilon,
)


@lru_cache(maxsize=256)
def fixed_size_range(event: Event, delta: float, rows: int, neighbours: Neighbours) -> EpsilonRange:
    """The bounds hold for any number of records, since a claim need not state it."""
    if rows == 1 and neighbours == "add-remove":
        found = poisson_range((_halved(event),), delta)
        reason = found.reason.replace("for Poisson sampling", "for fixed-size batches: Poisson's ε at half the noise")
        return found._replace(reason=reason)
    figures = {EXTREME: unsampled_epsilon([event], delta, rows if neighbours == "zero-out" else 2 * rows)}
    tight = math.inf
    if can_be_priced([event]):
        tight = Composition(_dominating(within_range(event), rows, neighbours), [event.steps]).upper_epsilon(delta)
        figures["PLD, for fixed-size batches"] = tight
    if tight == math.inf and rows == 1 and not event.laplace:
        figures["RDP, for sampling without replacement"] = _rdp_without_replacement(event, delta)
    reason = min(figures, key=lambda why: figures[why])
    return EpsilonRange(_lower(event, delta, rows, neighbours), figures[reason], reason)


def fixed_size_curve(event: Event, rows: int, neighbours: Neighbours) -> Curve:
    if rows == 1 and neighbours == "add-remove":
        return poisson_curve((_halved(event),))
    curve = unsampled_curve([event], rows if neighbours == "zero-out" else 2 * rows)
    if not can_be_priced([event]):
        return curve
    tight = Composition(_dominating(within_range(event), rows, neighbours), [event.steps])
    return np.minimum(curve, tight.upper_deltas(EPSILONS))


def _dominating(event: Event, rows: int, neighbours: Neighbours) -> list[list[Pair]]:
    counts, nobody = _most_drawn(rows, event.sample_rate), Mixture.of_counts(event)
    twice, once = Mixture.of_counts(event, counts, 2), Mixture.of_counts(event, counts, 1)
    if rows == 1 and neighbours == "replace-one":
        worst = MixturePair(twice, nobody, start=1)
        return [[SplicedPair(worst, worst)]]
    if rows == 1:
        present, zeroed = MixturePair(twice, once, start=1.5), MixturePair(once, nobody, start=0.5)
        return [[SplicedPair(present, zeroed)], [SplicedPair(zeroed, present)]]
    # Compare each side with a batch that holds none of the person's rows, and let the two move apart.
    if neighbours == "replace-one":
        return [[MixturePair(twice, twice.mirrored())]]
    other = once if neighbours == "zero-out" else nobody
    return [[MixturePair(twice, other.mirrored())], [MixturePair(other, twice.mirrored())]]


def _lower(event: Event, delta: float, rows: int, neighbours: Neighbours) -> float:
    if (easier := eased(event)) is None:
        return 0.0
    if neighbours == "zero-out":
        drawn = binomial_logs(1, easier.sample_rate)
        twice, once = Mixture.of_counts(easier, drawn, 2), Mixture.of_counts(easier, drawn, 1)
        edges = MixturePair(twice, once).outputs()
        log_p, log_q = twice.log_masses(edges), once.log_masses(edges)
        opposed = DiscretePair(log_p, log_q, log_p - log_q)
        one_row = max(
            Composition([[opposed], [opposed.swapped()]], [easier.steps]).lower_epsilon(delta),
            poisson_lower([event], delta, 1, False),
        )
    else:
        one_row = poisson_lower([_halved(event)], delta, 1, False)
    if rows == 1:
        return one_row
    present = Mixture.of_counts(easier, _fewest_drawn(rows, easier.sample_rate), 1 if neighbours == "zero-out" else 2)
    all_rows = Composition([[MixturePair(present, Mixture.of_counts(easier))]], [easier.steps])
    return max(one_row, all_rows.lower_epsilon(delta))


def _most_drawn(rows: int, rate: float) -> np.ndarray:
    """ln chances of a count that is stochastically above the number of these rows in a batch.

    That number is hypergeometric, and so a sum of independent coins. Its tail is below the binomial's from one past
    the mean on (Hoeffding, 1956), and below Markov's bound before that.
    """
    counts, mean = np.arange(1, rows + 1), rows * rate
    return _log_chances(np.where(counts >= mean + 1, _binomial_tails(rows, rate), np.minimum(1, mean / counts)))


def _fewest_drawn(rows: int, rate: float) -> np.ndarray:
    """The same for a count that is stochastically below it: the binomial, cut at its mean or at 1."""
    return _log_chances(np.where(np.arange(1, rows + 1) <= max(1, rows * rate), _binomial_tails(rows, rate), 0))


def _binomial_tails(rows: int, rate: float) -> np.ndarray:
    return np.exp(np.logaddexp.accumulate(binomial_logs(rows, rate)[::-1])[::-1][1:])


def _log_chances(tails: np.ndarray) -> np.ndarray:
    """From the chances of a count of at least 1, 2, …."""
    tails = np.minimum.accumulate(np.r_[1, tails, 0])
    with np.errstate(divide="ignore"):
        return np.log(tails[:-1] - tails[1:])


def _halved(event: Event) -> Event:
    return replace(event, noise_multiplier=event.noise_multiplier / 2)


def _rdp_without_replacement(event: Event, delta: float) -> float:
    if not 2 * LEAST_NOISE <= event.noise_multiplier <= 100:
        return math.inf
    import dp_accounting  # takes seconds

    accountant = dp_accounting.rdp.RdpAccountant(neighboring_relation=dp_accounting.NeighboringRelation.REPLACE_ONE)
    # The library takes noise relative to the sensitivity, which is two clip norms here.
    step, scale = dp_accounting.GaussianDpEvent(event.noise_multiplier / 2), 10**12
    sampled = dp_accounting.SampledWithoutReplacementDpEvent(scale, math.ceil(event.sample_rate * scale), step)
    logging.getLogger("absl").setLevel(logging.ERROR)
    return float(accountant.compose(sampled, event.steps).get_epsilon(delta))
