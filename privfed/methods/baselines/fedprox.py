"""FedProx (Li et al., 2020)."""

from collections.abc import Callable

from pydantic import Field
from torch import Tensor

from privfed.methods.baselines.fedavg import FedAvg, FedAvgSettings


class FedProxSettings(FedAvgSettings):
    """FedAvg's settings, and μ."""

    mu: float = Field(0.01, ge=0)


class FedProx(FedAvg):
    """FedAvg with (μ/2)·‖v − w‖² added to the local loss, which holds clients near the global weights."""

    Settings = FedProxSettings
    settings: FedProxSettings
    takes_batch_norm = True

    def correction(self, start: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda weights: self.settings.mu * (weights - start)
