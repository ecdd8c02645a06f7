"""What is released, as frozen values that know nothing of the accountants that price them."""

import math
from dataclasses import dataclass, fields, replace

from accounting.events import Event, merge
from accounting.noise.processes import Noise, NoiseProcess, RandomisedResponse, as_process, check_noise
from accounting.samplers import POISSON, Sampler
from accounting.validation import InvalidValueError, check_count, check_frozen, check_non_negative, check_rate

__all__ = ["Event", "Noise", "Plan", "Release", "Stage", "merge"]


@dataclass(frozen=True)
class Release:
    """One named noisy output in a plan, usually a sum of clipped vectors.

    Attributes:
        name: What the training code asks for it by. It is unique in its plan.
        noise_multiplier: The noise's standard deviation, or its Laplace scale, over the clip norm. Before
            calibration it only sets the releases' proportions.
        repeats: How often it may be made from one sample.
        noise: A `NoiseProcess`, or a built-in one's name. "gaussian" clips in L2, and "laplace" in L1. Laplace noise
            and "randomised-response" cost ε = 1/noise_multiplier before sampling.
    """

    name: str
    noise_multiplier: float = 1.0
    repeats: int = 1
    noise: Noise = "gaussian"

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", check_noise(self.noise))
        check_non_negative("noise_multiplier", self.noise_multiplier)
        check_count("repeats", self.repeats, least=1)

    @property
    def process(self) -> NoiseProcess:
        """The noise process itself, where `noise` may be only its name."""
        return as_process(self.noise)


@dataclass(frozen=True)
class Stage:
    """A part of a plan: a number of samples, each of which serves the same releases.

    Attributes:
        releases: What may be released from each sample. They have one noise process, unless all are pure.
        sample_rate: The chance that a unit is in one sample.
        samples: The most samples that may be drawn.
        claimed: Whether noise is added to values whose sensitivity nothing enforces, as in some published recipes.
        sampler: How each sample's units are chosen.

    >>> Stage((Release("sum", 3), Release("count", 4)), sample_rate=0.1, samples=50).noise_multiplier
    2.4
    """

    releases: tuple[Release, ...]
    sample_rate: float
    samples: int
    claimed: bool = False
    sampler: Sampler = POISSON

    def __post_init__(self) -> None:
        object.__setattr__(self, "releases", tuple(self.releases))
        if not self.releases:
            raise InvalidValueError("releases", "must hold at least one release")
        processes = {release.process for release in self.releases}
        if len(processes) > 1 and not all(process.pure for process in processes):
            raise InvalidValueError("releases", "can't share a sample between two noise processes; use two stages")
        # The state moves on with each release and the price with each sample, so the two must keep in step.
        if sum(r.repeats for r in self.releases) > 1 and any(process.start() is not None for process in processes):
            raise InvalidValueError("releases", "must be one release, made once a sample, under correlated noise")
        if sum(r.repeats for r in self.releases) > 1 and not all(process.shares_samples for process in processes):
            raise InvalidValueError("releases", "must be one release, made once a sample, where each is rounded")
        if not isinstance(self.sampler, Sampler):
            raise InvalidValueError("sampler", f"must be a Sampler, not {self.sampler!r}")
        check_frozen("sampler", self.sampler)
        check_rate("sample_rate", self.sample_rate)
        check_count("samples", self.samples)

    def __repr__(self) -> str:
        # It names stored results, which the default sampler must not rename.
        shown = [field.name for field in fields(self) if field.name != "sampler" or self.sampler != POISSON]
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @property
    def process(self) -> NoiseProcess:
        """The noise process that prices the stage: its releases' own, or the dearest pure one if theirs differ."""
        if any(release.noise != self.releases[0].noise for release in self.releases):
            return RandomisedResponse()
        return self.releases[0].process

    @property
    def pure(self) -> bool:
        """Whether its releases are private with δ = 0."""
        return self.process.pure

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
        """The event that prices its first `samples` samples."""
        return self.process.event(self.noise_multiplier, samples, self.sampler, self.sample_rate)


@dataclass(frozen=True)
class Plan:
    """Everything that one party may release, fixed before it reads any data.

    Attributes:
        stages: Its parts, which may be used in any order, and whose costs compose.

    >>> (event,) = Plan.repeated("gradient", sample_rate=0.01, steps=1000).scaled(2).events
    >>> event.noise_multiplier, event.steps
    (2.0, 1000)
    """

    stages: tuple[Stage, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        names = [release.name for stage in self.stages for release in stage.releases]
        if len(set(names)) < len(names):
            raise InvalidValueError("stages", f"must give each release its own name, not {names}")

    @classmethod
    def repeated(
        cls,
        name: str,
        *,
        sample_rate: float,
        steps: int,
        noise_multiplier: float = 1.0,
        noise: Noise = "gaussian",
        sampler: Sampler = POISSON,
    ) -> "Plan":
        """One release on each of `steps` samples, as in DP-SGD."""
        release = Release(name, noise_multiplier, noise=noise)
        return cls((Stage((release,), sample_rate, check_count("steps", steps), sampler=sampler),))

    @property
    def events(self) -> tuple[Event, ...]:
        """The events that price the whole plan."""
        return merge(stage.event(stage.samples) for stage in self.stages)

    @property
    def claimed(self) -> bool:
        """Whether any stage is merely claimed, so that the plan's ε is too."""
        return any(stage.claimed for stage in self.stages)

    def scaled(self, factor: float) -> "Plan":
        """The same plan with every noise multiplier times `factor`."""

        def scale(release: Release) -> Release:
            return replace(release, noise_multiplier=release.noise_multiplier * factor)

        return Plan(tuple(replace(stage, releases=tuple(map(scale, stage.releases))) for stage in self.stages))
