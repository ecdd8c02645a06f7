"""The fast path for chains of convolutions: one backward pass to the layers' outputs, with channels last.

Records' gradients are built for the convolutions alone, and linear layers are held as outer products.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from accounting.mechanisms.clipping import Contributions, Vectors
from privfed.models.networks.dense import OuterProducts
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.group_norm import group_norm
from privfed.models.networks.network import Outputs, RecordLoss

_TRAINED = (nn.Conv2d, nn.GroupNorm, nn.Linear)
_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU)
_POOLING = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)
_FEW_CHANNELS, _WIDE = 4, 64 * 64
Tap = tuple[nn.Module, Tensor, Tensor]
"""A trained layer, its input, and its output; for a normalisation, its weights and biases for each record instead."""


class ConvolutionalNetwork(GenericNetwork):
    """A chain of convolutions that ends in linear layers."""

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
            losses = self.task.losses(self._forward(tensors, x[lane])[-1][2][None], y[lane, None])[0]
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
                total = self.task.losses(logits[None], y[None]).sum()
            else:
                total = loss(Outputs(features[None], logits[None])).sum()
            gradients = torch.autograd.grad(total, [output for *_, output in taps], materialize_grads=True)
        pairs = zip(taps, gradients, strict=True)
        return [part for (layer, read, _), gradient in pairs for part in _parts(layer, read.detach(), gradient)]

    def _forward(self, tensors: Sequence[Tensor], x: Tensor, is_tapped: bool = False) -> list[Tap]:
        values, parameters = _channels_last(x), iter(tensors)
        taps: list[Tap] = []
        for layer in self._plain.children():
            if isinstance(layer, nn.Flatten) and values.requires_grad:
                values.register_hook(_channels_last)  # or the last block's gradients have channels first
            if not isinstance(layer, _TRAINED):
                values = layer(values)
                continue
            weight, bias, read = next(parameters), next(parameters), values
            if isinstance(layer, nn.Conv2d):
                values = functional.conv2d(read, _channels_last(weight), bias, layer.stride, layer.padding)
            elif isinstance(layer, nn.Linear):
                values = functional.linear(read, weight, bias)
            else:
                pair = torch.stack([weight, bias]).unsqueeze(1).expand(2, len(x), -1).contiguous()
                pair = pair.requires_grad_() if is_tapped else pair
                values = group_norm(read, pair[0], pair[1], layer.num_groups, layer.eps)
                taps.append((layer, read, pair))
                continue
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


def _parts(layer: nn.Module, read: Tensor, gradient: Tensor) -> list[Contributions]:
    if isinstance(layer, nn.Linear):
        return [OuterProducts([read[None]], [gradient[None]])]
    if not isinstance(layer, nn.Conv2d):
        return [Vectors(part[None]) for part in gradient]
    return [
        Vectors(_kernel_gradients(layer, read, gradient).reshape(1, len(read), -1)),
        Vectors(gradient.sum((2, 3))[None]),
    ]


def _kernel_gradients(layer: nn.Conv2d, read: Tensor, gradient: Tensor) -> Tensor:
    """Each record's, in whichever way is fastest for a layer of this width."""
    (height, width), (down, across), (top, left) = layer.kernel_size, layer.stride, map(int, layer.padding)
    if layer.in_channels < _FEW_CHANNELS:
        windows = functional.pad(read, (left, left, top, top)).unfold(2, height, down).unfold(3, width, across)
        patches = windows.permute(0, 1, 4, 5, 2, 3).reshape(len(read), -1, gradient.shape[2:].numel())
        return torch.bmm(patches, gradient.permute(0, 2, 3, 1).flatten(1, 2)).mT
    count, found = len(read) if layer.in_channels * layer.out_channels <= _WIDE else 1, []
    for x, g in zip(read.split(count), gradient.split(count), strict=True):
        # Records become the groups of one convolution.
        x, g, shape = (
            x.flatten(0, 1)[None],
            g.flatten(0, 1)[None],
            (count * layer.out_channels, *layer.weight.shape[1:]),
        )
        found.append(conv2d_weight(x, shape, g, layer.stride, layer.padding, groups=count))
    return torch.cat(found)


def _is_plain(layer: nn.Conv2d) -> bool:
    return (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros") and isinstance(
        layer.padding, tuple
    )


def _channels_last(images: Tensor) -> Tensor:
    """`contiguous` leaves one-channel images as they are, and the layers after them would then follow."""
    return images.to(memory_format=torch.channels_last) if images.dim() == 4 else images
