"""Models of your own: `privfed run --model examples/models.py:tanh_cnn`."""

import math

from torch import nn


def tanh_cnn(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """A small CNN for DP-SGD. It has no BatchNorm, which would mix the records of a batch."""
    return nn.Sequential(
        *(nn.Conv2d(input_shape[0], 16, 3, padding=1), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.Tanh(), nn.AdaptiveAvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 32), nn.Tanh(), nn.Linear(32, classes)),
    )


def mlp_512(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """As many features as FedL2G's paper uses."""
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), 512), nn.ReLU(), nn.Linear(512, classes))
