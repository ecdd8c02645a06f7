"""What ε a stated training run can support, for any sampler, neighbours, noise and number of rows for one person."""

from dataclasses import dataclass
from typing import Literal, get_args

from accounting.events import Event, merge
from accounting.pricing.curves import Curve, poisson_curve
from accounting.pricing.mixtures import MOST_ROWS
from accounting.pricing.samplers.balls_in_bins import balls_in_bins_curve, balls_in_bins_range
from accounting.pricing.samplers.fixed_size import fixed_size_curve, fixed_size_range
from accounting.pricing.samplers.poisson import poisson_range
from accounting.pricing.samplers.ranges import NO_NOISE, EpsilonRange, Neighbours
from accounting.pricing.samplers.shuffle import shuffle_curve, shuffle_range
from accounting.pricing.samplers.truncated import Truncated
from accounting.validation import InvalidValueError, check_count, check_delta

__all__ = ["MOST_ROWS", "EpsilonRange", "Neighbours", "Noise", "Sampler", "Training", "poisson_range"]

Sampler = Literal["poisson", "shuffle", "fixed-size", "balls-in-bins", "truncated-poisson"]
Noise = Literal["gaussian", "laplace"]
_RANGES = {"shuffle": shuffle_range, "fixed-size": fixed_size_range, "balls-in-bins": balls_in_bins_range}
_CURVES = {"shuffle": shuffle_curve, "fixed-size": fixed_size_curve, "balls-in-bins": balls_in_bins_curve}


@dataclass(frozen=True)
class Training:
    """A training run: `steps` sums of clipped rows, each with noise of `noise_multiplier` clip norms.

    That is the standard deviation over the L2 clip norm, or for Laplace noise the scale over the L1 clip norm.
    Truncated Poisson batches hold at most `max_batch` of the `records` rows, and no other sampler takes those two.
    """

    sample_rate: float
    noise_multiplier: float
    steps: int
    sampler: Sampler = "poisson"
    neighbours: Neighbours = "add-remove"
    rows_per_person: int = 1
    noise: Noise = "gaussian"
    max_batch: int | None = None
    records: int | None = None

    def __post_init__(self) -> None:
        Event(self.sample_rate, self.noise_multiplier, self.steps)
        if check_count("rows_per_person", self.rows_per_person, least=1) > MOST_ROWS:
            raise InvalidValueError("rows_per_person", f"must be at most {MOST_ROWS}, not {self.rows_per_person}")
        for field, choice in (("sampler", Sampler), ("neighbours", Neighbours), ("noise", Noise)):
            if getattr(self, field) not in (allowed := get_args(choice)):
                raise InvalidValueError(field, f"must be one of {', '.join(allowed)}, not {getattr(self, field)!r}")
        if self.sampler == "truncated-poisson":
            check_count("max_batch", self.max_batch, least=1)
            check_count("records", self.records, least=1)
            if self.noise != "gaussian" or self.rows_per_person > 1:
                raise InvalidValueError("sampler", "truncated-poisson is priced only for Gaussian noise and one row")
        elif self.max_batch is not None or self.records is not None:
            raise InvalidValueError("max_batch", "needs the sampler truncated-poisson")

    @property
    def _truncated(self) -> Truncated | None:
        """None unless a batch can be cut short."""
        if self.max_batch is None or self.records is None or self.max_batch >= self.records or not merge([self.event]):
            return None
        return Truncated(self.event, self.records, self.max_batch, self.neighbours == "replace-one")

    @property
    def event(self) -> Event:
        """The run, if its samples were Poisson's."""
        return Event(self.sample_rate, self.noise_multiplier, self.steps, laplace=self.noise == "laplace")

    def epsilon_range(self, delta: float = 1e-5) -> EpsilonRange:
        """Bounds on the ε of the worst data. A rate of 1 means every row in every step, but for a cap."""
        delta, events = check_delta(delta), merge([self.event])
        if truncated := self._truncated:
            return truncated.epsilon_range(delta)
        if self.sampler not in _RANGES or self.sample_rate == 1 or not events:
            return poisson_range(events, delta, self.rows_per_person, self.neighbours == "replace-one")
        # Under any of these samplers, the first batch holds a given row with at least half the stated chance.
        if self.noise_multiplier == 0 and self.sample_rate / 2 > delta:
            return NO_NOISE
        found = _RANGES[self.sampler](self.event, delta, self.rows_per_person, self.neighbours)
        return found._replace(lower=min(found.lower, found.upper))

    def curve(self) -> Curve:
        """The upper bound of `epsilon_range` at every δ, from which `accounting.Risk.of_curve` gives the risk."""
        events = merge([self.event])
        if truncated := self._truncated:
            return truncated.curve()
        if self.sampler not in _CURVES or self.sample_rate == 1 or not events:
            return poisson_curve(events, self.rows_per_person, self.neighbours == "replace-one")
        return _CURVES[self.sampler](self.event, self.rows_per_person, self.neighbours)
