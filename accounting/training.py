"""What ε a stated training run can support, for any sampler, neighbours and number of rows for one person."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from accounting.accountant import compose
from accounting.gaussian import gaussian_epsilon
from accounting.mixtures import LEAST_NOISE, MOST_STEPS, Profile
from accounting.plan import Event, merge
from accounting.pld import MOST_EVENTS, within_range
from accounting.validation import InvalidValueError, check_count, check_delta

Sampler = Literal["poisson", "shuffle", "fixed-size", "balls-in-bins"]
Neighbours = Literal["add-remove", "replace-one", "zero-out"]
Noise = Literal["gaussian", "laplace"]
MOST_ROWS = 1000


class EpsilonRange(NamedTuple):
    """The true ε is from `lower` to `upper`. Only `upper` is a guarantee, and `reason` says how it was found."""

    lower: float
    upper: float
    reason: str
    rdp: float | None = None


@dataclass(frozen=True)
class Training:
    """A training run: `steps` sums of clipped rows, each with noise of `noise_multiplier` clip norms.

    That is the standard deviation over the L2 clip norm, or for Laplace noise the scale over the L1 clip norm.
    """

    sample_rate: float
    noise_multiplier: float
    steps: int
    sampler: Sampler = "poisson"
    neighbours: Neighbours = "add-remove"
    rows_per_person: int = 1
    noise: Noise = "gaussian"

    def __post_init__(self) -> None:
        Event(self.sample_rate, self.noise_multiplier, self.steps)
        if check_count("rows_per_person", self.rows_per_person, least=1) > MOST_ROWS:
            raise InvalidValueError("rows_per_person", f"must be at most {MOST_ROWS}, not {self.rows_per_person}")
        for field, choice in (("sampler", Sampler), ("neighbours", Neighbours), ("noise", Noise)):
            if getattr(self, field) not in (allowed := get_args(choice)):
                raise InvalidValueError(field, f"must be one of {', '.join(allowed)}, not {getattr(self, field)!r}")

    @property
    def event(self) -> Event:
        return Event(self.sample_rate, self.noise_multiplier, self.steps, self.noise == "laplace")

    def epsilon_range(self, delta: float = 1e-5) -> EpsilonRange:
        delta, rows, replaced = check_delta(delta), self.rows_per_person, self.neighbours == "replace-one"
        if self.noise == "laplace":
            upper = 2 * rows * self.steps / self.noise_multiplier if self.noise_multiplier else math.inf
            return EpsilonRange(0.0, upper, "the sum of each step's pure ε")
        if self.sampler == "poisson" or self.sample_rate == 1 or not merge([self.event]):
            return poisson_range(merge([self.event]), delta, rows, replaced)
        if self.sampler in ("shuffle", "balls-in-bins"):
            epochs = math.ceil(self.steps / math.floor(min(1 / self.sample_rate + 1e-9, self.steps)))
            upper = _unsampled([Event(1, self.noise_multiplier, epochs)], delta, rows * (1 + replaced))
            # Whatever the order, the first batch holds a given row with this chance.
            lower = _lower([replace(self.event, steps=1)], delta, 1, replaced)
            return EpsilonRange(lower, upper, f"shuffling earns no amplification: a row is used in {epochs:,} epoch(s)")
        # If the other rows contribute nothing, each fixed-size batch is a Poisson sample of the one that matters.
        lower = _lower([self.event], delta, 1, replaced)
        upper = _unsampled([self.event], delta, 2 * rows)
        reason = "fixed-size batches earn no amplification, and one row can move a sum by two clip norms"
        if replaced and rows == 1 and (amplified := self._without_replacement(delta)) < upper:
            return EpsilonRange(lower, amplified, "RDP for sampling without replacement", amplified)
        return EpsilonRange(lower, upper, reason)

    def _without_replacement(self, delta: float) -> float:
        import dp_accounting  # takes seconds

        if not 2 * LEAST_NOISE <= self.noise_multiplier <= 100:
            return math.inf
        accountant = dp_accounting.rdp.RdpAccountant(neighboring_relation=dp_accounting.NeighboringRelation.REPLACE_ONE)
        # The library takes noise relative to the sensitivity, which is two clip norms here.
        step, scale = dp_accounting.GaussianDpEvent(self.noise_multiplier / 2), 10**12
        sampled = dp_accounting.SampledWithoutReplacementDpEvent(scale, math.ceil(self.sample_rate * scale), step)
        logging.getLogger("absl").setLevel(logging.ERROR)
        return float(accountant.compose(sampled, int(self.steps)).get_epsilon(delta))


@lru_cache(maxsize=256)
def poisson_range(events: tuple[Event, ...], delta: float, rows: int = 1, replaced: bool = False) -> EpsilonRange:
    """For merged events. Pure ones are for one row that is added or removed, and raise the upper bound alone."""
    gaussian = [event for event in events if not event.pure]
    if not events:
        return EpsilonRange(0.0, 0.0, "nothing is released", 0.0)
    if noiseless := [event for event in gaussian if event.noise_multiplier == 0]:
        hidden = math.prod((1 - event.sample_rate) ** (rows * event.steps) for event in noiseless)
        if 1 - hidden > delta:
            return EpsilonRange(math.inf, math.inf, "no noise is added", math.inf)
    is_plain = rows == 1 and not replaced
    rdp, pld = compose(events, delta) if is_plain else (None, None)
    upper = _unsampled(events, delta, rows * (1 + replaced)) if len(gaussian) == len(events) else math.inf
    if all(event.sample_rate == 1 and not event.pure for event in events):
        return EpsilonRange(upper, upper, "exact, for Gaussian noise without sampling", rdp)
    figures = {
        "no amplification is granted at these extreme settings": upper,
        "RDP, for Poisson sampling": rdp,
        "PLD, for Poisson sampling": pld if is_plain else _upper(events, delta, rows, replaced),
    }
    upper, _, reason = min((f, -rank, why) for rank, (why, f) in enumerate(figures.items()) if f is not None)
    return EpsilonRange(min(upper, _lower(gaussian, delta, rows, replaced)), upper, reason, rdp)


def _unsampled(events: Sequence[Event], delta: float, sensitivity: int) -> float:
    if any(event.noise_multiplier < 1e-100 for event in events):
        return math.inf
    return gaussian_epsilon(sensitivity * math.hypot(*(math.sqrt(e.steps) / e.noise_multiplier for e in events)), delta)


def _upper(events: Sequence[Event], delta: float, rows: int, replaced: bool) -> float | None:
    if any(event.noise_multiplier < LEAST_NOISE for event in events) or sum(e.steps for e in events) > MOST_STEPS:
        return None
    return Profile([within_range(event) for event in events], rows=rows, replaced=replaced).upper_epsilon(delta)


def _lower(events: Sequence[Event], delta: float, rows: int, replaced: bool) -> float:
    """Fewer events, fewer steps and more noise can only lower ε, so they bring any run within reach."""
    eased = [Event(e.sample_rate, max(e.noise_multiplier, LEAST_NOISE), min(e.steps, MOST_STEPS)) for e in events]
    eased = sorted((event for event in eased if event == within_range(event)), key=lambda event: -event.steps)
    return Profile(eased[:MOST_EVENTS], rows=rows, replaced=replaced).lower_epsilon(delta) if eased else 0.0
