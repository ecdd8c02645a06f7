"""A private SGD step, on a model and records that are made to reach its sensitivity."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from attacks.audit.probe.subject import BAD_VALUES, Batch, Canary, Session, Subject, Unit, slices

Factory = Callable[[nn.Module], Callable[[Tensor, Tensor], object]]
_FEATURES, _WIDTH, _CLASSES = 16, 32, 4
# Classes 0 and 1 tie, so those labels give opposite gradients. Class 2 is unlikely, and gives a long one.
_CANARY_LOGITS = (0.0, 0.0, -8.0, -8.0)


class _Gain(nn.Module):
    """Lengthens every layer's gradient, so that each alone exceeds a large clip norm."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, logits: Tensor) -> Tensor:
        return self.gain * logits


class Step(Subject):
    unit_name = "record"
    least_size = 0

    def __init__(self, factory: Factory, clip: float, replaced: bool, seed: int) -> None:
        super().__init__(seed)
        self._factory = factory
        self._x = self.ordinary(1)[0][0]
        self._model = self._build(max(1.0, clip / 2))
        self.tensors = slices({name: value.numel() for name, value in self._model.named_parameters()})
        self.offset = _flat(self._model)
        self.canaries = [
            self._canary(value, 0 if replaced else 2) for value in (1, 1e2 * max(1, clip), 1e4 * max(1, clip))
        ]

    def ordinary(self, size: int) -> list[Unit]:
        x = self.generator.standard_normal((size, _FEATURES), dtype=np.float32)
        x[:, 0] = 0
        return list(zip(x, self.generator.integers(_CLASSES, size=size).tolist(), strict=True))

    def bad_units(self) -> dict[str, Unit]:
        places = {"one feature": np.arange(_FEATURES) == 0, "every feature": True}
        return {
            f"{value:g} in {place}": (np.where(mask, value, self._x).astype(np.float32), 2)
            for value in BAD_VALUES
            for place, mask in places.items()
        }

    def resolution(self, outputs: np.ndarray) -> np.ndarray:
        return np.spacing((np.abs(self.offset) + np.abs(outputs).max(0)).astype(np.float32)).astype(np.float64)

    def _start(self) -> Session:
        model = copy.deepcopy(self._model)
        step = self._factory(model)
        if not callable(step):
            raise TypeError(f"the factory must return step(x, y), not {type(step).__name__}")
        pairs = list(zip(model.parameters(), self._model.parameters(), strict=True))

        def call(batch: Batch) -> np.ndarray:
            with torch.no_grad():
                for parameter, initial in pairs:
                    parameter.copy_(initial)
            x = np.array([features for features, _ in batch], dtype=np.float32).reshape(-1, _FEATURES)
            step(torch.from_numpy(x), torch.tensor([label for _, label in batch], dtype=torch.int64))
            return _flat(model) - self.offset

        return call

    @torch.no_grad()
    def _build(self, gain: float) -> nn.Sequential:
        """With default weights, Tanh saturates before any gradient is long."""
        torch.manual_seed(self.new_seed())
        widths = (_FEATURES, _WIDTH, _WIDTH, _WIDTH, _CLASSES)
        layers = [nn.Linear(widths[index], widths[index + 1], dtype=torch.float32) for index in range(4)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, 1.5)
        layers[-1].weight.mul_(4)
        # The first feature then scales a record's gradient and saturates nothing.
        layers[0].weight[:, 0] = 0
        model = nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])
        layers[-1].bias.add_(torch.tensor(_CANARY_LOGITS) / gain - model(torch.from_numpy(self._x)))
        return model.append(_Gain(gain)) if gain > 1 else model

    @torch.enable_grad()
    def _canary(self, value: float, label: int) -> Canary:
        x = self._x.copy()
        x[0] = value
        loss = nn.functional.cross_entropy(self._model(torch.from_numpy(x[None])), torch.tensor([label]))
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(self._model.parameters()))])
        return Canary(f"a record with {value:g} in one feature", (x, label), (x, 1), -gradient.double().numpy())


def _flat(model: nn.Module) -> np.ndarray:
    return np.concatenate(
        [parameter.detach().cpu().numpy().ravel() for parameter in model.parameters()], dtype=np.float64
    )
