"""The fast path for chains of convolutions: one backward pass to the layers' outputs, with channels last.

A record's gradient in a convolution is its output gradients times its input patches. Only those are built, and
linear layers are held as outer products.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from accounting.clipping import Contributions, Vectors
from privfed.engine.dense import OuterProducts
from privfed.engine.generic import GenericNetwork
from privfed.engine.network import Outputs, RecordLoss

_TRAINED = (nn.Conv2d, nn.GroupNorm, nn.Linear)
_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU)
_POOLING = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)
Tap = tuple[nn.Module, Tensor, Tensor]
"""A trained layer, what it multiplies by its weight, and its output."""


class ConvolutionalNetwork(GenericNetwork):
    @staticmethod
    def fits(module: nn.Module) -> bool:
        """Convolutions, a flattening and linear layers. Exact types only, since a subclass may compute anything."""
        kinds = [type(layer) for layer in module.children()]
        if type(module) is not nn.Sequential or len(kinds) != len(module) or kinds.count(nn.Flatten) != 1:
            return False
        middle, parameters = kinds.index(nn.Flatten), list(module.parameters())
        return (
            (kinds[0], kinds[-1]) == (nn.Conv2d, nn.Linear)
            and all(kind in (nn.Conv2d, nn.GroupNorm, *_ELEMENTWISE, *_POOLING) for kind in kinds[:middle])
            and all(kind in (nn.Linear, *_ELEMENTWISE) for kind in kinds[middle + 1 :])
            and (module[middle].start_dim, module[middle].end_dim) == (1, -1)
            and all(_is_plain(layer) for layer in module if isinstance(layer, nn.Conv2d))
            and len(parameters) == 2 * sum(kind in _TRAINED for kind in kinds)
            and all(parameter.requires_grad for parameter in parameters)
            and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())
        )

    @torch.no_grad()
    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        return torch.stack(
            [self._forward(self.split(own), records)[-1][2] for own, records in zip(weights, x, strict=True)]
        )

    @torch.enable_grad()
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        sums = []
        for lane, own in enumerate(weights.detach()):
            tensors = [tensor.requires_grad_() for tensor in self.split(own)]
            losses = functional.cross_entropy(self._forward(tensors, x[lane])[-1][2], y[lane], reduction="none")
            sums.append(
                torch.cat([gradient.flatten() for gradient in torch.autograd.grad(losses @ factors[lane], tensors)])
            )
        return torch.stack(sums)

    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Contributions:
        assert loss is None or len(weights) == 1, "blocks have one lane"
        return _ByLayer(
            [self._lane_gradients(*lane, loss) for lane in zip(weights.detach(), x.detach(), y, strict=True)]
        )

    def _lane_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None) -> list[Contributions]:
        with torch.enable_grad():
            taps = self._forward(self.split(weights), x, is_tapped=True)
            _, features, logits = taps[-1]
            if loss is None:
                total = functional.cross_entropy(logits, y, reduction="sum")
            else:
                total = loss(Outputs(features[None], logits[None])).sum()
            gradients = torch.autograd.grad(total, [output for *_, output in taps], materialize_grads=True)
        pairs = zip(taps, gradients, strict=True)
        return [part for (layer, read, _), gradient in pairs for part in _parts(layer, read.detach(), gradient)]

    def _forward(self, tensors: Sequence[Tensor], x: Tensor, is_tapped: bool = False) -> list[Tap]:
        values, parameters = _channels_last(x), iter(tensors)
        taps: list[Tap] = []
        for layer in self._plain.children():
            if not isinstance(layer, _TRAINED):
                values = layer(values)
                continue
            weight, bias, read = next(parameters), next(parameters), values
            if isinstance(layer, nn.Conv2d):
                values = functional.conv2d(read, _channels_last(weight), bias, layer.stride, layer.padding)
            elif isinstance(layer, nn.Linear):
                values = functional.linear(read, weight, bias)
            elif is_tapped:
                read = functional.group_norm(read, layer.num_groups, eps=layer.eps)
                values = torch.addcmul(bias[:, None, None], read, weight[:, None, None])
            else:
                values = functional.group_norm(read, layer.num_groups, weight, bias, layer.eps)
            taps.append((layer, read, values.requires_grad_() if is_tapped else values))
        return taps


class _ByLayer:
    """For each lane, the contributions of its layers, in the order of the weights."""

    def __init__(self, lanes: list[list[Contributions]]) -> None:
        self._lanes = lanes
        self._norms = torch.stack(
            [torch.cat([part.norms() for part in parts]).square().sum(0).sqrt() for parts in lanes]
        )

    def norms(self) -> Tensor:
        return self._norms

    def weighted_sum(self, weights: Tensor) -> Tensor:
        pairs = zip(self._lanes, torch.where(self._norms.isfinite(), weights, 0)[:, None], strict=True)
        return torch.cat([torch.cat([part.weighted_sum(own) for part in parts], 1) for parts, own in pairs])


class _Kernels(Vectors):
    """Rows in the order (output, position, input), whose sum is put in the weights' order."""

    def __init__(self, kernels: Tensor) -> None:
        super().__init__(kernels.flatten(1)[None])
        self._shape = kernels.shape[1:]

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return super().weighted_sum(weights).view(self._shape).mT.reshape(1, -1)


def _parts(layer: nn.Module, read: Tensor, gradient: Tensor) -> list[Contributions]:
    if isinstance(layer, nn.Linear):
        return [OuterProducts([read[None]], [gradient[None]])]
    gradient = gradient.permute(0, 2, 3, 1).flatten(1, 2)
    bias = Vectors(gradient.sum(1)[None])
    if not isinstance(layer, nn.Conv2d):
        return [Vectors((gradient * read.permute(0, 2, 3, 1).flatten(1, 2)).sum(1)[None]), bias]
    (height, width), (down, across), (top, left) = layer.kernel_size, layer.stride, map(int, layer.padding)
    if layer.in_channels < 4:
        # With few channels, whole rows of pixels copy faster than single ones do.
        windows = functional.pad(read, (left, left, top, top)).unfold(2, height, down).unfold(3, width, across)
        patches = windows.permute(0, 4, 5, 1, 2, 3).reshape(len(read), -1, gradient.shape[1]).mT
    else:
        padded = functional.pad(read.permute(0, 2, 3, 1), (0, 0, left, left, top, top))
        windows = padded.unfold(1, height, down).unfold(2, width, across)
        patches = windows.permute(0, 1, 2, 4, 5, 3).reshape(len(read), gradient.shape[1], -1)
    return [_Kernels(torch.bmm(gradient.mT, patches).unflatten(2, (-1, layer.in_channels))), bias]


def _is_plain(layer: nn.Conv2d) -> bool:
    return (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros") and isinstance(
        layer.padding, tuple
    )


def _channels_last(images: Tensor) -> Tensor:
    """`contiguous` leaves one-channel images as they are, and the layers after them would then follow."""
    return images.to(memory_format=torch.channels_last) if images.dim() == 4 else images
