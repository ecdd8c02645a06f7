"""The papers' larger image models, in their forms for 32×32 pixels, with group norms or with batch norms."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_VGG11 = ((64,), (128,), (256, 256), (512, 512), (512, 512))
_MOBILENET = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
_MOST_GROUPS, _FEWEST_IN_A_GROUP = 32, 4


class Residual(nn.Module):
    """ResNet's basic block (He et al., 2016), with a projection where the shape changes."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*_normalised(inputs, width, 3, stride), nn.ReLU(), *_normalised(width, width, 3))
        self.shortcut = nn.Sequential(*_normalised(inputs, width, 1, stride) if (inputs, stride) != (width, 1) else ())

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


class TransformerBlock(nn.Module):
    """Self-attention and an MLP, each after a layer norm and around a residual connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        # Written out, since fused attention has no second derivative for an inversion to use.
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        weights = (query @ key.mT / math.sqrt(query.shape[3])).softmax(3)
        x = x + self.join((weights @ value).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class VisionTransformer(nn.Module):
    """ViT (Dosovitskiy et al., 2021) with a class token. Images are padded to whole patches."""

    def __init__(
        self, shape: tuple[int, int, int], classes: int, width: int, depth: int, heads: int, patch: int
    ) -> None:
        super().__init__()
        channels, *sides = shape
        top, left = ((-side % patch + 1) // 2 for side in sides)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + math.prod(-(-side // patch) for side in sides), width))
        self.patches = nn.Conv2d(channels, width, patch, patch, (top, left))
        self.blocks = nn.Sequential(*(TransformerBlock(width, heads) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.cat([self.token.expand(len(x), -1, -1), self.patches(x).flatten(2).mT], 1)
        return self.head(self.blocks(tokens + self.positions)[:, 0])


def vgg11(channels: int, classes: int) -> nn.Module:
    """Configuration A of Simonyan and Zisserman (2015), with one linear layer."""
    layers: list[nn.Module] = []
    for stage in _VGG11:
        for width in stage:
            layers += [*_normalised(channels, width, 3, bias=True), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return nn.Sequential(*layers, *_head(channels, classes))


def resnet(channels: int, classes: int, widths: Sequence[int], blocks: int) -> nn.Module:
    """A 3×3 convolution, then a stage of `blocks` for each width. Every stage but the first halves the image."""
    layers, channels = [*_normalised(channels, widths[0], 3), nn.ReLU()], widths[0]
    for stage, width in enumerate(widths):
        for block in range(blocks):
            layers.append(Residual(channels, width, 2 if stage and not block else 1))
            channels = width
    return nn.Sequential(*layers, *_head(channels, classes))


def mobilenet(channels: int, classes: int) -> nn.Module:
    """The first MobileNet (Howard et al., 2017): 13 pairs of a depthwise and a pointwise convolution."""
    layers, channels = [*_normalised(channels, 32, 3), nn.ReLU()], 32
    for width, stride in _MOBILENET:
        layers += [*_normalised(channels, channels, 3, stride, groups=channels), nn.ReLU()]
        layers += [*_normalised(channels, width, 1), nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, *_head(channels, classes))


def with_batch_norms(model: nn.Module) -> nn.Module:
    """One of these models as its paper has it, with a batch norm in place of each group norm."""
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.GroupNorm):
                setattr(parent, name, nn.BatchNorm2d(layer.num_channels))
    return model


def _normalised(
    inputs: int, width: int, side: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, width, side, stride, side // 2, groups=groups, bias=bias),
        nn.GroupNorm(min(_MOST_GROUPS, width // _FEWEST_IN_A_GROUP), width),
    ]


def _head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
