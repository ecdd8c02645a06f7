"""How far one unit moves each step's sum, in scales of its noise: measured if it was replayed, or inferred."""

from dataclasses import dataclass

import numpy as np

from privfed.auditing.recorder.tape import Event
from privfed.auditing.subjects.program.evidence import Evidence, Neighbour

KINDS = ("gaussian", "laplace")
NEARLY = 0.9
_NEAR, _SAME, _EQUAL = 8, 1e-4, 0.995


@dataclass(frozen=True)
class Measured:
    """One kind of noise's shifts in the replayed steps, as for adding one unit. They are NaN where it had no canary."""

    shifts: np.ndarray
    scales: np.ndarray
    is_exact: bool
    """Whether a unit was added in most steps. Otherwise a few turns of opposite units stand for all steps."""

    @property
    def largest(self) -> float:
        return float(np.nanmax(self.shifts, initial=0))

    @property
    def is_capped(self) -> bool:
        """Whether different canaries moved the sum equally far, as they do once they are clipped."""
        return self._agree(_EQUAL, 2)

    @property
    def is_nearly_capped(self) -> bool:
        """As when layers are clipped apart, or the sum is a mean in which the canary also dilutes the others."""
        return self.is_capped or self._agree(NEARLY, 3)

    def _agree(self, share: float, count: int) -> bool:
        views = self.shifts, self.shifts * self.scales
        return any(np.sum(own >= share * np.nanmax(own, initial=0)) >= min(count, np.sum(own > 0)) > 0 for own in views)

    def limits(self, scale: float, step: int | None, position: float) -> tuple[float, float]:
        """For a step with this scale of noise: the replayed `step`, or one at this share of the way through the run."""
        known = np.flatnonzero(self.shifts > 0)
        if scale == 0 or not len(known):
            return 0.0, 0.0
        distance = np.abs(np.log(self.scales[known] / scale))
        own = np.nan_to_num(self.shifts[step]) if step is not None else 0.0
        alike = known[distance < _SAME]
        if len(alike) >= min(_NEAR, len(known)) or (len(alike) and not self.is_exact):
            nearest = alike[np.argsort(np.abs(alike - position * len(self.shifts)))[:_NEAR]]
            most = float(self.shifts[alike].max())
            return float(self.shifts[nearest].max()) if self.is_exact else most, most
        # The signal may shrink with the noise, as with a learning rate, or stay as it is.
        near = known[np.argsort(distance)[:_NEAR]]
        least, most = sorted((self.shifts[near].max(), (self.shifts * self.scales)[near].max() / scale))
        return (float(own), float(max(own, least))) if own else (float(least), float(most))


def has_noise(step: Event, sites: set[int]) -> bool:
    """Whether a step added noise at any of these sites."""
    return any(int(site) in sites for site in step["scales"])


def scale_of(step: Event, sites: set[int]) -> float:
    """One number that changes if the noise of any of these sites does. It is 0 if the step has none of them."""
    scales = [scale for site, scale in step["scales"].items() if int(site) in sites and scale > 0]
    return float(np.exp(np.mean(np.log(scales)))) if scales else 0.0


def measure(evidence: Evidence, kind: str, steps: list[int]) -> Measured:
    """In these steps of the replayed run."""
    tape = evidence.base.tape
    sites = {site for site in evidence.sites if tape["site"][site]["kind"] == kind}
    shifts = np.full(len(tape["step"]), np.nan)
    for neighbour in evidence.neighbours:
        own = _turns(neighbour, kind) / (2 if neighbour.replaces else 1)
        shifts[: len(own)] = np.fmax(shifts[: len(own)], own)
    is_exact = any(neighbour.on and not neighbour.replaces for neighbour in evidence.neighbours)
    return Measured(shifts[steps], np.array([scale_of(tape["step"][step], sites) for step in steps]), is_exact)


def _turns(neighbour: Neighbour, kind: str) -> np.ndarray:
    """Once the weights have gone another way, a shift is no longer the canary's alone."""
    shifts = neighbour.shifts[kind].copy()
    is_known = np.isfinite(shifts) & (shifts > 0)
    if neighbour.drift:
        is_known[neighbour.drift[0] + 1 :] = False
    if neighbour.rescaled and neighbour.on:
        is_known[neighbour.rescaled[0] + 1 :] = False
    is_known[neighbour.spilt] = False
    return np.where(is_known, shifts, np.nan)
