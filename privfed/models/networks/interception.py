"""Sending a module's calls of linear layers, convolutions, embeddings and norms to the tuned layers.

The module runs under `vmap`, so its own code, such as a residual connection, sees one lane or one record and can
reach no other. A tuned layer steps out of `vmap` to the whole stack, and its result steps back in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from privfed.models.networks.kernels import Geometry
from privfed.models.networks.layers import Pass
from privfed.models.networks.randomness import DRAWN_APART


class _OnStack(torch.autograd.Function):
    """`work(*tensors)` outside that many levels of `vmap`, whose axes come first. One tensor must have them all."""

    @staticmethod
    def forward(*_: Any) -> Tensor:
        raise RuntimeError("a tuned layer was called outside vmap")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
        work, levels, *tensors = arguments
        whole = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[2:], strict=True)
        ]
        return work(*whole) if levels == 1 else _OnStack.apply(work, levels - 1, *whole), 0


class TunedLayers(TorchFunctionMode):
    """Inside it, calls on the model's own tensors go to `stack`. `tensors` are those that `vmap` handed over.

    The handlers take the arguments of torch's functions, and return None to leave a call to torch.
    """

    def __init__(self, stack: Pass, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self._stack, self._tensors = stack, tensors
        self._places = {id(tensor): place for place, tensor in enumerate(tensors)}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler, kwargs = _HANDLERS.get(function), kwargs or {}
        result = None if handler is None else handler(self, *args, **kwargs)
        return function(*args, **kwargs) if result is None else result

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        place, bias_place = self._places.get(id(weight)), self._places.get(id(bias))
        if place is None or weight.dim() != 2:
            return None
        bias_place = bias_place if bias is not None and bias.shape == weight.shape[:1] else None
        output = self._on_stack(lambda x: self._stack.linear(x, place, bias_place), input[None])[0]
        return output if bias is None or bias_place is not None else output + bias

    def convolution(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        place, bias_place, axes = self._places.get(id(weight)), self._places.get(id(bias)), weight.dim() - 2
        if place is None:
            return None
        if padding == "same":
            spans = [
                gap * (side - 1) for gap, side in zip(_sides(dilation, axes, 1)[-axes:], weight.shape[2:], strict=True)
            ]
            input = functional.pad(input, [part for span in spans[::-1] for part in (span // 2, span - span // 2)])
        padding = 0 if isinstance(padding, str) else padding
        geometry = Geometry(_sides(stride, axes, 1), _sides(padding, axes, 0), _sides(dilation, axes, 1), groups)
        images = (input if axes == 2 else input.unsqueeze(-2))[None]
        output = self._on_stack(lambda x: self._stack.convolution(x, place, bias_place, geometry), images)[0]
        output = output if bias is None or bias_place is not None else output + bias[:, None, None]
        return output if axes == 2 else output.squeeze(-2)

    def embedding(
        self,
        input: Tensor,
        weight: Tensor,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Tensor | None:
        if max_norm is not None or scale_grad_by_freq:
            raise NotImplementedError("an embedding with max_norm or scale_grad_by_freq has no stacked form")
        if (place := self._places.get(id(weight))) is None:
            return None
        return self._on_stack(lambda indices: self._stack.embedding(indices, place, padding_idx), input[None])[0]

    def group_norm(
        self,
        input: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        weight = input.new_ones(input.shape[1]) if weight is None else weight
        bias = input.new_zeros(input.shape[1]) if bias is None else bias
        images = input if input.dim() == 4 else input.reshape(*input.shape[:2], 1, -1)
        output = self._on_stack(lambda x, w, b: self._stack.group_norm(x, w, b, num_groups, eps), images, weight, bias)
        return output if input.dim() == 4 else output.reshape(input.shape)

    def instance_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        use_input_stats: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor | None:
        return self.group_norm(input, input.shape[1], weight, bias, eps) if running_mean is None else None

    def layer_norm(
        self,
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor | None:
        """The whole stack is normalised by one fused call, whose backward pass is one too."""
        if weight is None or bias is None:
            return None
        normalised = self._on_stack(lambda x: functional.layer_norm(x, normalized_shape, eps=eps), input)
        return torch.addcmul(bias, normalised, weight)

    def _on_stack(self, work: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        levels = 1 if self._stack.records is None else 2
        return _OnStack.apply(lambda _, *whole: work(*whole), levels, self._tensors[0], *tensors)


class FitForStacks(TorchFunctionMode):
    """Inside it, a few of torch's functions are replaced by forms that are right on a stack.

    `view` may copy, since a stack is laid out otherwise than the module's author expects. Under `vmap`, torch's
    embedding heeds `padding_idx` in the first lane alone, and its weight norm loops over lanes. Off the CPU, a group
    norm needs no kernel of its own. Random functions draw for each record apart.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in DRAWN_APART and (result := DRAWN_APART[function](*args, **(kwargs or {}))) is not None:
            return result
        if function is Tensor.view and not kwargs and not isinstance(args[-1], torch.dtype):
            function = Tensor.reshape
        elif function is Tensor.view_as:
            function = Tensor.reshape_as
        elif function is functional.embedding:
            function = _plain_embedding
        elif function is functional.group_norm and not args[0].is_cpu:
            function = _plain_group_norm
        elif function is torch._weight_norm:
            function = _plain_weight_norm
        return function(*args, **(kwargs or {}))


def _plain_embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, **_: Any) -> Tensor:
    indices = input.reshape(-1, 1).long()
    rows = weight.gather(0, indices.expand(-1, weight.shape[1]))
    if padding_idx is not None:
        rows = torch.where(indices == padding_idx % len(weight), rows.detach(), rows)
    return rows.reshape(*input.shape, -1)


def _plain_weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    others = [axis for axis in range(v.dim()) if dim == -1 or axis != dim % v.dim()]
    return v * (g / (torch.linalg.vector_norm(v, dim=others, keepdim=True) if others else v.abs()))


def _plain_group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    grouped, per_channel = input.reshape(len(input), num_groups, -1), (-1, *[1] * (input.dim() - 2))
    centred = grouped - grouped.mean(2, keepdim=True)
    output = (centred * (centred.square().mean(2, keepdim=True) + eps).rsqrt()).reshape(input.shape)
    output = output if weight is None else output * weight.reshape(per_channel)
    return output if bias is None else output + bias.reshape(per_channel)


def _sides(value: int | Sequence[int], axes: int, neutral: int) -> tuple[int, ...]:
    """For height and width, where a convolution with one axis has only a width."""
    given = (value,) if isinstance(value, int) else tuple(value)
    return (neutral, *given) if axes == 1 else (given[0], given[-1])


_HANDLERS: dict[Any, Callable[..., Tensor | None]] = {
    functional.linear: TunedLayers.linear,
    functional.conv1d: TunedLayers.convolution,
    functional.conv2d: TunedLayers.convolution,
    functional.embedding: TunedLayers.embedding,
    functional.group_norm: TunedLayers.group_norm,
    functional.instance_norm: TunedLayers.instance_norm,
    functional.layer_norm: TunedLayers.layer_norm,
}
