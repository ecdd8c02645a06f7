"""The models that a step is tried on. Ours are all `nn.Sequential`, from 16 float32 features to 4 logits."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

FEATURES, CLASSES = 16, 4
_WIDTH, _TOKENS = 32, 24


@dataclass(frozen=True, eq=False)
class ProbeModel:
    """A classifier that probes are made for, with a record's shape. A `vocabulary` makes records token numbers."""

    name: str
    module: nn.Module
    shape: tuple[int, ...] = (FEATURES,)
    classes: int = CLASSES
    vocabulary: int | None = None


class _Gain(nn.Module):
    """Lengthens every layer's gradient, so that each alone exceeds a large clip norm."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, logits: Tensor) -> Tensor:
        return self.gain * logits


class _Tokens(nn.Module):
    """Reads each feature as a token's number."""

    def forward(self, x: Tensor) -> Tensor:
        return (4 * x + _TOKENS / 2).nan_to_num(0).clamp(0, _TOKENS - 1).long()


class _MeanOverPositions(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def _dense() -> list[nn.Module]:
    """With default weights, Tanh saturates before any gradient is long."""
    widths = (FEATURES, _WIDTH, _WIDTH, _WIDTH, CLASSES)
    layers = [nn.Linear(widths[index], widths[index + 1]) for index in range(4)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, 1.5)
    # The first feature then scales a record's gradient and saturates nothing.
    layers[0].weight[:, 0] = 0
    return [layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2], nn.Tanh(), layers[3]]


def _convolutional(*norm: nn.Module) -> list[nn.Module]:
    first, second = nn.Conv2d(1, 12, 3, padding=1), nn.Conv2d(12, 8, 3, padding=1)
    return [
        nn.Unflatten(1, (1, 4, 4)),
        first,
        *norm,
        nn.Tanh(),
        second,
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(128, CLASSES),
    ]


def _head(width: int) -> list[nn.Module]:
    return [nn.Linear(width, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, CLASSES)]


def _sequence() -> list[nn.Module]:
    on_positions = [nn.Linear(2, 40), nn.Tanh(), nn.Linear(40, _WIDTH), nn.Tanh()]
    return [nn.Unflatten(1, (8, 2)), *on_positions, _MeanOverPositions(), nn.Linear(_WIDTH, CLASSES)]


DENSE, OWN = "the dense model", "your model"
_LAYERS: dict[str, Callable[[], list[nn.Module]]] = {
    DENSE: _dense,
    "the model with convolutions": _convolutional,
    "the model with an embedding": lambda: [_Tokens(), nn.Embedding(_TOKENS, 40), _MeanOverPositions(), *_head(40)],
    "the model with LayerNorm": lambda: [nn.Linear(FEATURES, 40), nn.LayerNorm(40), nn.Tanh(), *_head(40)],
    "the model with GroupNorm": lambda: _convolutional(nn.GroupNorm(3, 12)),
    "the model on sequences": _sequence,
}
NAMES = tuple(_LAYERS)


@torch.no_grad()
def probe_model(name: str, clip: float) -> ProbeModel:
    """Its weights are the same in every audit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = nn.Sequential(*_LAYERS[name]()).float()
    head = model[-1]
    assert isinstance(head, nn.Linear)
    head.weight.mul_(4 if name == DENSE else 12)
    return ProbeModel(name, model.append(_Gain(clip / 2)) if clip > 2 else model)
