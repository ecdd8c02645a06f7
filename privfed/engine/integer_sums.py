"""Client-level DP under a secure sum of whole numbers modulo 2^bits, which is the form that real protocols need."""

from dataclasses import dataclass, replace

from torch import Tensor

from accounting import OutsidePlanError, Plan, Stage
from accounting.cycle import Cycle
from accounting.integers.rotation import padded_size
from accounting.integers.skellam import MOST_BITS, Skellam
from accounting.mechanisms.integers import Lattice
from accounting.pricing.accountant import headline_epsilon
from privfed.engine.public_turns import SharedClientPrivacy
from privfed.engine.schedule import ClientSums, Schedule
from privfed.engine.stack import Stack
from privfed.errors import InputError, UnsupportedError

DEFAULT_BITS = 16
_ENDLESS_NOISE = 1e6


@dataclass(frozen=True)
class IntegerPrivacy(SharedClientPrivacy):
    """Each client rotates and rounds its clipped vector, and adds a share of Skellam noise, before the secure sum."""

    bits: int = DEFAULT_BITS

    @property
    def form(self) -> str:
        return f"{self.bits}-bit integers"

    def plans(self, schedule: Schedule, clients: int, epsilon: float, delta: float) -> list[Plan]:
        """The rounding is part of the price, so each release's size must be known beforehand."""
        work = [own for own in (*schedule.besides, *schedule.each_round) if isinstance(own, ClientSums)]
        sizes = {sums.name: sums.size for sums in work if sums.size is not None}
        (real,) = super().plans(schedule, clients, epsilon, delta)
        if any(sum(release.repeats for release in stage.releases) > 1 for stage in real.stages):
            raise UnsupportedError("it makes several releases in a round, and the rounding is priced for one")
        if unknown := [sums.name for sums in work if sums.size is None]:
            raise UnsupportedError(f"its schedule gives no size for {unknown[0]!r}, which the rounding's price needs")

        def in_integers(stage: Stage, bits: int) -> Stage:
            (release,), cycle = stage.releases, stage.sampler
            assert isinstance(cycle, Cycle)
            fewest, most = clients // cycle.separation, -(-clients // cycle.separation)
            dimension = padded_size(sizes[release.name])
            noise = Skellam(fewest, self.colluders, self.dropouts, bits=bits, dimension=dimension, most_clients=most)
            return replace(stage, releases=(replace(release, noise=noise),))

        def plan_at(bits: int) -> Plan:
            return Plan(tuple(in_integers(stage, bits) for stage in real.stages))

        def least_epsilon(bits: int) -> float:
            return headline_epsilon(plan_at(bits).scaled(_ENDLESS_NOISE).events, delta)

        if (least := least_epsilon(self.bits)) > epsilon:
            enough = next((bits for bits in range(self.bits, MOST_BITS + 1) if least_epsilon(bits) <= epsilon), None)
            raise InputError(
                f"bits: at {self.bits}, the rounding alone costs ε = {least:.3g}, so no noise reaches {epsilon:g}. "
                f"Give {f'at least {enough} bits, ' if enough else ''}a larger epsilon, a smaller model or fewer rounds"
            )
        return [plan_at(self.bits)]

    def notes(self, plans: tuple[Plan, ...]) -> list[str]:
        releases = (release for stage in plans[0].stages for release in stage.releases)
        return [
            f"With {self.form}, a client sends {noise.message_bytes:,} bytes for each {release.name!r} "
            f"({noise.dimension:,} values with the padding). ε includes the rounding, and has no PLD figure."
            for release in releases
            if isinstance(noise := release.noise, Skellam)
        ]

    def _on_the_wire(self, stack: Stack, name: str, size: int) -> tuple[int, int | None]:
        noise, _ = _planned(stack, name)
        if size > noise.dimension:
            raise OutsidePlanError(f"release {name!r} has {size:,} values. Give its ClientSums that size")
        return noise.dimension, noise.message_bytes

    def _opened(self, stack: Stack, name: str, totals: Tensor, clip: float) -> Tensor:
        noise, multiplier = _planned(stack, name)
        return Lattice(noise, clip, [multiplier] * len(totals)).opened(totals)


def _planned(stack: Stack, name: str) -> tuple[Skellam, float]:
    ((_, release),) = stack.planned(name)
    assert isinstance(release.noise, Skellam)
    return release.noise, release.noise_multiplier
