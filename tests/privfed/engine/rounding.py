"""Methods with planted faults in a secure sum of integers."""

from dataclasses import dataclass, fields, replace

from accounting import Plan
from accounting.integers.skellam import Skellam
from accounting.mechanisms.stack import MechanismStack
from privfed.methods import FedAvg


@dataclass(frozen=True)
class PricedBeforeRounding(Skellam):
    def reach(self, noise_multiplier):
        return 1.0


def priced_before_rounding(plan):
    (stage,) = plan.stages
    (release,) = stage.releases
    noise = PricedBeforeRounding(**{field.name: getattr(release.noise, field.name) for field in fields(release.noise)})
    return Plan((replace(stage, releases=(replace(release, noise=noise),)),))


class Short(MechanismStack):
    def draw_noise(self, out, scales, noise):
        super().draw_noise(out, 0.9 * scales, noise)


class ShortNoise(FedAvg):
    def run(self, federation):
        federation.mechanism_type = Short
        return super().run(federation)


class UnderstatesItsSize(FedAvg):
    update_size = 100
