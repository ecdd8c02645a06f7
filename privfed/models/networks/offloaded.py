"""A network that computes on a GPU, and takes and gives CPU tensors."""

from dataclasses import dataclass

from torch import Tensor, nn

from accounting.mechanisms.clipping import Contributions
from privfed.devices import Device
from privfed.models.networks.network import Network, Outputs, RecordLoss


class OffloadedNetwork(Network):
    """A network whose work is done by `inner`, the same module's network on the device."""

    def __init__(self, module: nn.Module, inner: Network, device: Device) -> None:
        super().__init__(module, inner.task)
        self.limits, self.is_linear_chain = inner.limits, inner.is_linear_chain
        self._inner, self._there, self._back = inner, device.there, device.back
        self._device = device

    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        return self._back(self._inner._outputs(*self._there((tensors, x))))

    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        return self._back(self._inner.logits(*self._there((weights, x))))

    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        return self._back(self._inner.gradient_sum(*self._there((weights, x, y, factors))))

    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Contributions:
        moved = None if loss is None else lambda outputs: self._there(loss(self._back(outputs)))
        return _Remote(self._inner.record_gradients(*self._there((weights, x, y)), moved), self._device)


@dataclass(frozen=True)
class _Remote:
    """Per-record gradients stay on the device. Only their norms and sums come back."""

    inner: Contributions
    device: Device

    def norms(self) -> Tensor:
        return self.device.back(self.inner.norms())

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self.device.back(self.inner.weighted_sum(self.device.there(weights)))
