"""What is released, as frozen values that know nothing of the accountants that price them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from accounting.validation import InvalidValueError, check_count, check_non_negative, check_rate

Noise = Literal["gaussian", "laplace", "randomised-response"]


@dataclass(frozen=True, order=True)
class Event:
    """`steps` releases, each on a fresh Poisson sample, under add/remove neighbours.

    They are Gaussian, or if `pure`, any releases that are (1/noise_multiplier, 0)-DP before sampling. With
    `laplace` they are known to add Laplace noise to a sum that is clipped in L1, which costs less.
    """

    sample_rate: float
    noise_multiplier: float
    steps: int = 1
    pure: bool = False
    laplace: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "sample_rate", check_rate("sample_rate", self.sample_rate))
        object.__setattr__(self, "noise_multiplier", check_non_negative("noise_multiplier", self.noise_multiplier))
        object.__setattr__(self, "steps", check_count("steps", self.steps))
        object.__setattr__(self, "pure", self.pure or self.laplace)

    @property
    def has_known_noise(self) -> bool:
        """Whether the worst case is known: that of Gaussian or of Laplace noise on a sum."""
        return self.laplace or not self.pure

    @property
    def pure_epsilon(self) -> float:
        """ln(1 + q·(e^ε − 1)): what one pure release costs after sampling."""
        if self.noise_multiplier == 0:
            return math.inf
        epsilon, rate = 1 / self.noise_multiplier, self.sample_rate
        return math.log1p(rate * math.expm1(epsilon)) if epsilon < 700 else epsilon


def merge(events: Iterable[Event]) -> tuple[Event, ...]:
    """The same events in one canonical order, with equal ones joined and empty ones left out."""
    steps: Counter[tuple[float, float, bool, bool]] = Counter()
    for event in events:
        if event.sample_rate > 0 and event.steps > 0:
            steps[event.sample_rate, event.noise_multiplier, event.pure, event.laplace] += event.steps
    ordered = sorted(steps.items())
    return tuple(Event(rate, noise, count, pure, laplace) for (rate, noise, pure, laplace), count in ordered)


@dataclass(frozen=True)
class Release:
    """A named noisy sum, made at most `repeats` times from one sample.

    Before calibration, noise multipliers only set the releases' proportions. Laplace noise has scale
    noise_multiplier × clip on vectors clipped in L1. It, and randomised response, cost ε = 1/noise_multiplier.
    """

    name: str
    noise_multiplier: float = 1.0
    repeats: int = 1
    noise: Noise = "gaussian"

    def __post_init__(self) -> None:
        if self.noise not in get_args(Noise):
            raise InvalidValueError("noise", f"must be one of {', '.join(get_args(Noise))}, not {self.noise!r}")
        check_non_negative("noise_multiplier", self.noise_multiplier)
        check_count("repeats", self.repeats, least=1)


@dataclass(frozen=True)
class Stage:
    """At most `samples` Poisson samples, each of which serves the same releases.

    A `claimed` stage adds noise to values whose sensitivity nothing enforces, as some published recipes do.
    """

    releases: tuple[Release, ...]
    sample_rate: float
    samples: int
    claimed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "releases", tuple(self.releases))
        if not self.releases:
            raise InvalidValueError("releases", "must hold at least one release")
        if len({release.noise == "gaussian" for release in self.releases}) > 1:
            raise InvalidValueError("releases", "can't share a sample between Gaussian and other noise; use two stages")
        check_rate("sample_rate", self.sample_rate)
        check_count("samples", self.samples)

    @property
    def pure(self) -> bool:
        return self.releases[0].noise != "gaussian"

    @property
    def noise_multiplier(self) -> float:
        """z = (Σ zᵢ⁻²)^(−½): releases that share a sample are one release, and are amplified only once.

        Pure releases add their ε instead.
        """
        smallest = min(release.noise_multiplier for release in self.releases)
        if smallest == 0:
            return 0.0
        if self.pure:
            return smallest / sum(r.repeats * smallest / r.noise_multiplier for r in self.releases)
        return smallest / math.sqrt(sum(r.repeats * (smallest / r.noise_multiplier) ** 2 for r in self.releases))

    def event(self, samples: int) -> Event:
        laplace = all(release.noise == "laplace" for release in self.releases)
        return Event(self.sample_rate, self.noise_multiplier, samples, self.pure, laplace)


@dataclass(frozen=True)
class Plan:
    """Everything that one party may release, fixed before it reads any data."""

    stages: tuple[Stage, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        names = [release.name for stage in self.stages for release in stage.releases]
        if len(set(names)) < len(names):
            raise InvalidValueError("stages", f"must give each release its own name, not {names}")

    @classmethod
    def repeated(
        cls, name: str, *, sample_rate: float, steps: int, noise_multiplier: float = 1.0, noise: Noise = "gaussian"
    ) -> "Plan":
        """One release on each of `steps` samples, as in DP-SGD."""
        return cls((Stage((Release(name, noise_multiplier, noise=noise),), sample_rate, check_count("steps", steps)),))

    @property
    def events(self) -> tuple[Event, ...]:
        return merge(stage.event(stage.samples) for stage in self.stages)

    @property
    def claimed(self) -> bool:
        return any(stage.claimed for stage in self.stages)

    def scaled(self, factor: float) -> "Plan":
        """The same plan with every noise multiplier times `factor`."""

        def scale(release: Release) -> Release:
            return replace(release, noise_multiplier=release.noise_multiplier * factor)

        return Plan(tuple(replace(stage, releases=tuple(map(scale, stage.releases))) for stage in self.stages))
