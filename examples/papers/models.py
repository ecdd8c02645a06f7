"""Models of the papers' set-ups that are not built in."""

from torch import nn


def unpadded_cnn(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """McMahan's CNN as PFLlib and HtFLlib have it. The built-in `cnn` pads, and costs three times as much."""
    channels, *sides = input_shape
    height, width = (((side - 4) // 2 - 4) // 2 for side in sides)
    # Pooling before the ReLU is the same function as theirs, and faster.
    return nn.Sequential(
        *(nn.Conv2d(channels, 32, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * height * width, 512), nn.ReLU(), nn.Linear(512, classes)),
    )


def small_alexnet(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """AlexNet's kind at a small size: max pooling, and no normalisation."""
    channels, height, width = input_shape
    return nn.Sequential(
        *(nn.Conv2d(channels, 12, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(12, 24, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(24 * (height // 4) * (width // 4), classes)),
    )
