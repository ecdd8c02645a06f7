"""The built-in architectures."""

import math
from collections.abc import Callable
from functools import partial

from torch import nn

from privfed.errors import InputError
from privfed.models import deep

Factory = Callable[[tuple[int, ...], int], nn.Module]


def linear(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), classes))


def mlp(input_shape: tuple[int, ...], classes: int, width: int = 64) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), width), nn.ReLU(), nn.Linear(width, classes))


def convnet(input_shape: tuple[int, ...], classes: int, width: int = 128, blocks: int = 3) -> nn.Module:
    """Blocks of 3×3 convolution, instance normalisation, ReLU and 2×2 average pooling, then a linear layer."""
    channels, height, breadth = _image_shape(input_shape, least_side=2**blocks)
    padding = 3 if (height, breadth, blocks) == (28, 28, 3) else 1
    height, breadth = height + 2 * (padding - 1), breadth + 2 * (padding - 1)
    layers: list[nn.Module] = []
    for _ in range(blocks):
        # One group a channel is instance normalisation, without Opacus's crash on an empty batch.
        layers += [
            nn.Conv2d(channels, width, 3, padding=padding),
            nn.GroupNorm(width, width),
            nn.ReLU(),
            nn.AvgPool2d(2),
        ]
        channels, height, breadth, padding = width, height // 2, breadth // 2, 1
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * breadth, classes))


def alexnet(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    channels, height, breadth = _image_shape(input_shape, least_side=4)
    return nn.Sequential(
        *(nn.Conv2d(channels, 128, 5, padding=4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(128, 192, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(192, 256, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(256, 192, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(192, 192, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        nn.Linear(192 * ((height + 4) // 8) * ((breadth + 4) // 8), classes),
    )


def cnn(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """The CNN of McMahan et al. (2017)."""
    channels, height, breadth = _image_shape(input_shape, least_side=4)
    return nn.Sequential(
        *(nn.Conv2d(channels, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * (height // 4) * (breadth // 4), 512), nn.ReLU(), nn.Linear(512, classes)),
    )


def vit_tiny(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    return deep.VisionTransformer(
        _image_shape(input_shape, least_side=4), classes, width=192, depth=12, heads=3, patch=4
    )


def _for_any_size(build: Callable[[int, int], nn.Module]) -> Factory:
    """For a model that ends in global pooling, and needs only the number of channels."""
    return lambda input_shape, classes: build(_image_shape(input_shape, least_side=4)[0], classes)


def _with_batch_norms(build: Factory) -> Factory:
    return lambda input_shape, classes: deep.with_batch_norms(build(input_shape, classes))


def _image_shape(input_shape: tuple[int, ...], least_side: int) -> tuple[int, int, int]:
    if len(input_shape) != 3 or min(input_shape[1:]) < least_side:
        found = ", ".join(map(str, input_shape))
        raise InputError(
            f"model: a convolutional model expects images shaped (n, channels, height, width) or (n, height, width), "
            f"at least {least_side} pixels a side, and found (n, {found}). Reshape the data, or use --model mlp"
        )
    return input_shape[0], input_shape[1], input_shape[2]


MODELS: dict[str, Factory] = {
    "linear": linear,
    "mlp": mlp,
    "mlp-wide": partial(mlp, width=128),
    "convnet-small": partial(convnet, width=16, blocks=2),
    "convnet-medium": partial(convnet, width=32, blocks=3),
    "convnet": convnet,
    "alexnet": alexnet,
    "cnn": cnn,
    "vgg11": _for_any_size(deep.vgg11),
    "resnet8": _for_any_size(partial(deep.resnet, widths=(16, 32, 64), blocks=1)),
    "resnet18": _for_any_size(partial(deep.resnet, widths=(64, 128, 256, 512), blocks=2)),
    "mobilenet": _for_any_size(deep.mobilenet),
    "vit-tiny": vit_tiny,
}
MODELS |= {f"{name}-bn": _with_batch_norms(MODELS[name]) for name in ("vgg11", "resnet8", "resnet18", "mobilenet")}
