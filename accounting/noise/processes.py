"""Noise processes: the ways of making a release noisy. A new one subclasses `NoiseProcess`, or one of those here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from accounting.events import Event
from accounting.noise.stream import NoiseStream, fill_with_laplace_noise, fill_with_noise
from accounting.samplers import Sampler
from accounting.validation import InvalidValueError, check_frozen


class NoiseState(ABC):
    """What one party remembers of one release's earlier noise, in order to correlate the next with it.

    It is secret. Its arrays are flat and in units of noise multiplier × clip norm, so the clip norm may change.
    """

    @abstractmethod
    def correlate(self, fresh: np.ndarray) -> np.ndarray:
        """The next release's noise, made from fresh independent values."""

    @abstractmethod
    def whiten(self, noise: np.ndarray) -> np.ndarray:
        """The inverse of `correlate`. An audit gives each release's noise, in order, to a state of its own."""

    def saved(self) -> Any:
        """What it remembers, fit for JSON, or None if it can't be saved. That is as secret as the data."""
        return None

    def restore(self, saved: Any) -> None:
        """Go on from what `saved` gave."""
        raise InvalidValueError("state", f"holds earlier noise, which {type(self).__name__} can't load")

    def resume(self, releases: int) -> None:
        """Go on after `releases` releases whose noise was not saved. It is refused unless a subclass knows how."""
        raise InvalidValueError("state", f"can't be resumed: {type(self).__name__} has lost the earlier noise")


class NoiseProcess(ABC):
    """A way of making releases noisy: how the noise is drawn, what it costs, and what an audit should see.

    A subclass is a frozen dataclass, since it is part of a plan. Whatever changes during a run belongs in the
    `NoiseState` that `start` makes.

    Attributes:
        norm_order: The norm in which contributions are clipped: 1 or 2.
        pure: Whether each release is (1/noise_multiplier, 0)-DP by itself. Releases on one sample then add their ε,
            and otherwise their noise_multiplier⁻², as Gaussian ones do.
        is_additive: Whether it is added to a sum.
        shares_samples: Whether several releases on one sample may be priced as one, in the way that `pure` says.
    """

    norm_order: ClassVar[int] = 2
    pure: ClassVar[bool] = False
    is_additive: ClassVar[bool] = True
    shares_samples: ClassVar[bool] = True

    @abstractmethod
    def draw(self, out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
        """Overwrite `out` with fresh, independent noise.

        Args:
            out: [lanes, size].
            streams: Each lane's secret stream, which must be the only source of its row.
            scales: Each lane's noise multiplier × clip norm.
        """

    @abstractmethod
    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        """The event that prices the first `samples` samples of a stage. More noise must never cost more.

        Independent noise passes its unsampled event through `sampler.event`. Correlated noise prices the run as a
        whole, and raises `InvalidValueError` for a sampler that it does not know.
        """

    @abstractmethod
    def to_normal(self, values: np.ndarray) -> np.ndarray:
        """Map values that `draw` gives at scale 1 to standard normal ones, which is what an audit tests."""

    def reach(self, noise_multiplier: float) -> float:
        """The greatest length of one unit's vector that `event` prices, in clip norms. Rounding makes it above 1."""
        return 1.0

    def start(self) -> NoiseState | None:
        """A fresh state for one release of one party, or None if the noise is independent between releases."""
        return None


@dataclass(frozen=True)
class Gaussian(NoiseProcess):
    """Independent Gaussian noise, of deviation noise_multiplier × clip, on a sum that is clipped in L2."""

    @property
    def spread(self) -> float:
        """The deviation that one party draws, over the one that is priced. It is below 1 for a share of the noise."""
        return 1.0

    def draw(self, out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
        fill_with_noise(out, streams, self.spread * scales)

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        return sampler.event(Event(1, noise_multiplier, samples), rate)

    def to_normal(self, values: np.ndarray) -> np.ndarray:
        return values / self.spread


@dataclass(frozen=True)
class Laplace(NoiseProcess):
    """Independent Laplace noise, of scale noise_multiplier × clip, on a sum that is clipped in L1."""

    norm_order = 1
    pure = True

    def draw(self, out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
        fill_with_laplace_noise(out, streams, scales)

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        return sampler.event(Event(1, noise_multiplier, samples, laplace=True), rate)

    def to_normal(self, values: np.ndarray) -> np.ndarray:
        return np.copysign(special.ndtri(np.exp(-np.minimum(np.abs(values), 50)) / 2), values)


@dataclass(frozen=True)
class RandomisedResponse(NoiseProcess):
    """One answer from a fixed list, which is sometimes swapped for a random one (Warner, 1965).

    No pure release costs more, so it also prices a stage that mixes pure processes.
    """

    pure = True
    is_additive = False

    def answer(self, value: int, categories: int, noise_multiplier: float, stream: NoiseStream) -> int:
        """`value`, with odds e^(1/noise_multiplier) against each other answer in range(categories)."""
        odds = categories * math.exp(-1 / noise_multiplier) if noise_multiplier else 0.0
        coin, choice = stream.uniform(2)
        if coin < odds / (1 + odds - odds / categories):
            return int(choice * categories)
        return int(value) if value in range(categories) else 0

    def draw(self, out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
        raise TypeError("randomised response adds no noise to a sum")

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        return sampler.event(Event(1, noise_multiplier, samples, pure=True), rate)

    def to_normal(self, values: np.ndarray) -> np.ndarray:
        raise TypeError("randomised response adds no noise to a sum")


Noise = Literal["gaussian", "laplace", "randomised-response"] | NoiseProcess

_NAMED: dict[Noise, NoiseProcess] = {
    "gaussian": Gaussian(),
    "laplace": Laplace(),
    "randomised-response": RandomisedResponse(),
}
_NAMES = {process: name for name, process in _NAMED.items()}


def as_process(noise: Noise) -> NoiseProcess:
    """The process that a name stands for, or the process itself."""
    return _NAMED[noise] if isinstance(noise, str) else noise


def check_noise(noise: Noise) -> Noise:
    """The one form that a plan holds: a built-in process's name, or any other process itself."""
    if isinstance(noise, NoiseProcess):
        check_frozen("noise", noise)
        return _NAMES.get(noise, noise)
    if not isinstance(noise, str) or noise not in _NAMED:
        raise InvalidValueError(
            "noise", f"must be one of {', '.join(map(str, _NAMED))}, or a NoiseProcess, not {noise!r}"
        )
    return noise
