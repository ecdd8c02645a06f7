"""What ε a run supports that is stated as a whole: by its ρ of zero-concentrated DP, or as one Gaussian release."""

import math
from dataclasses import dataclass

from accounting.events import Event, merge
from accounting.pricing.curves import Curve, poisson_curve, rdp_curve
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.pricing.rdp import rdp_epsilon, total_rdp
from accounting.pricing.samplers.ranges import NO_NOISE, EpsilonRange
from accounting.pricing.sensitivity import Squared
from accounting.validation import check_delta

_MOST_RHO = 1e100


@dataclass(frozen=True)
class Concentrated:
    """A run that is ρ-zCDP (Bun and Steinke, 2016): its Rényi divergence is at most ρ·α at every order α.

    Attributes:
        rho: The upper bound.
        is_gaussian: Whether it is known to be a release with continuous Gaussian noise, which gives a smaller ε.
        least_rho: For such a release, a ρ that some data reach. A bare ρ has none, and so can refute nothing.
    """

    rho: float
    is_gaussian: bool = False
    least_rho: float = 0.0

    @classmethod
    def of_sensitivity(cls, squared: Squared, noise_multiplier: float) -> "Concentrated":
        """One Gaussian release, which has ρ = Δ²/(2σ²)."""
        variance = noise_multiplier * noise_multiplier
        least, most = (own / (2 * variance) if variance else math.inf if own else 0.0 for own in squared)
        return cls(most, True, least)

    @property
    def events(self) -> tuple[Event, ...]:
        """The Gaussian release with the same Rényi divergences."""
        return merge([Event(1, math.sqrt(0.5) / math.sqrt(self.rho))] if self.rho else [])

    def epsilon_range(self, delta: float = 1e-5) -> EpsilonRange:
        """Bounds on the ε of the worst data."""
        rdp = rdp_epsilon(self.events, check_delta(delta))
        if self.least_rho > _MOST_RHO:
            return NO_NOISE
        if not self.is_gaussian or self.rho > _MOST_RHO:
            return EpsilonRange(0.0, rdp, f"RDP, for any mechanism with ρ = {self.rho:.6g}", rdp)
        lower, upper = (gaussian_epsilon(math.sqrt(2 * rho), delta) for rho in (self.least_rho, self.rho))
        how = "exact, for" if lower == upper else "at most"
        return EpsilonRange(lower, upper, f"{how} one Gaussian release with ρ = {self.rho:.6g}", rdp)

    def curve(self) -> Curve:
        """The upper bound of `epsilon_range` at every δ."""
        return poisson_curve(self.events) if self.is_gaussian or not self.rho else rdp_curve(total_rdp(self.events))
