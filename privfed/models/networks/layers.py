"""The tuned layers. Each computes all lanes at once, and keeps what it takes to find records' gradients."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from privfed.models.networks.group_norm import group_norm, pooled_group_norm
from privfed.models.networks.kernels import Geometry, as_groups, as_lanes, convolve, kernel_gradients, laid_out
from privfed.models.networks.parts import ByTensor, Lookups, Part, Products, Rows

_Reader = Callable[[Tensor], Part]
_LARGE_MATRIX = 2**18


class Pass:
    """One forward pass of a stack, whose layers name the model's tensors by position.

    Values are [lanes, records, …], and any further axes of a record may follow.

    Args:
        tensors: The model's, each [lanes, …].
        records: The number in a lane, if each one's gradient is wanted.
    """

    def __init__(self, tensors: Sequence[Tensor], records: int | None = None) -> None:
        self.tensors, self.records = tensors, records
        self._lanes = len(tensors[0])
        self._taps: list[tuple[GradientEdge, list[tuple[int | None, _Reader]]]] = []

    @cached_property
    def handed(self) -> Sequence[Tensor]:
        """The tensors for any other use. For records' gradients each record has its own view, [lanes, records, …]."""
        if self.records is None:
            return self.tensors
        views = (tensor.detach()[:, None].expand(-1, self.records, *tensor.shape[1:]) for tensor in self.tensors)
        return [view.requires_grad_() for view in views]

    def linear(self, x: Tensor, weight: int, bias: int | None) -> Tensor:
        rows, matrices = x.flatten(1, -2), self.tensors[weight].mT
        if bias is None:
            output = torch.bmm(rows, matrices)
        elif self.records is None and matrices[0].numel() > _LARGE_MATRIX:
            # This way round the weights' gradient has their layout. Transposing it costs more than the product.
            output = torch.baddbmm(self.tensors[bias][..., None], matrices.mT, rows.mT).mT.contiguous()
        else:
            output = torch.baddbmm(self.tensors[bias][:, None], rows, matrices)
        self._tap(
            output,
            (weight, lambda gradient: Products(self._by_record(rows.detach()), self._by_record(gradient))),
            (bias, lambda gradient: Rows(self._by_record(gradient).sum(2))),
        )
        return output.unflatten(1, x.shape[1:-1])

    def convolution(self, x: Tensor, weight: int, bias: int | None, geometry: Geometry) -> Tensor:
        """A kernel with one axis takes images that are one pixel high."""
        images, kernels = as_groups(x), self.tensors[weight]
        kernels = kernels if kernels.dim() == 5 else kernels.unsqueeze(3)
        output = convolve(images, kernels, None if bias is None else self.tensors[bias], geometry)
        records, lanes = self.records or 0, self._lanes
        self._tap(
            output,
            (weight, lambda gradient: kernel_gradients(images.detach(), gradient, kernels.shape, geometry, records)),
            (bias, lambda gradient: Rows(as_lanes(gradient.sum((2, 3)), (lanes, records, -1)).sum(2))),
        )
        return as_lanes(output, x.shape[:-3])

    def embedding(self, indices: Tensor, weight: int, padding: int | None) -> Tensor:
        table, flat = self.tensors[weight], indices.flatten(1).long()
        output = table.gather(1, flat[..., None].expand(-1, -1, table.shape[2]))
        self._tap(
            output, (weight, lambda gradient: Lookups(self._by_record(flat), self._by_record(gradient), table.shape[1]))
        )
        if padding is not None:
            output = torch.where(flat[..., None] == padding % table.shape[1], output.detach(), output)
        return output.unflatten(1, indices.shape[1:])

    def group_norm(
        self, x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float, pooled: bool = False
    ) -> Tensor:
        """`weights` and `biases` are as they are `handed`. With `pooled`, it is `pooled_group_norm`."""
        images = laid_out(as_groups(x))

        def for_images(values: Tensor) -> Tensor:
            if self.records is None:
                return values.reshape(1, -1)
            by_record = values.transpose(0, 1).flatten(1)
            return by_record[:, None].expand(-1, len(images) // self.records, -1).flatten(0, 1)

        normalise = pooled_group_norm if pooled else group_norm
        output = normalise(images, for_images(weights), for_images(biases), self._lanes * groups, eps)
        return as_lanes(output, x.shape[:-3])

    def record_gradients(self, losses: Tensor) -> ByTensor:
        """Of `losses`, [lanes, records]."""
        uses: list[list[Part]] = [[] for _ in self.tensors]
        # The readers refer to this pass, and such a circle would keep a block's memory until it is collected.
        taps, self._taps = self._taps, []
        if losses.requires_grad:
            targets: list[Any] = [*self.handed, *(edge for edge, _ in taps)]
            gradients = list(torch.autograd.grad(losses.sum(), targets, allow_unused=True))
            while taps:
                (_, readers), gradient = taps.pop(), gradients.pop()
                for place, read in readers:
                    if place is not None and gradient is not None:
                        uses[place].append(read(gradient))
            for own, gradient in zip(uses, gradients, strict=True):
                if gradient is not None:
                    own.append(Rows(gradient.reshape(*losses.shape, -1)))
        sizes = [tensor.shape[1:].numel() for tensor in self.tensors]
        return ByTensor(uses, sizes, self.tensors[0].new_zeros(losses.shape))

    def _tap(self, output: Tensor, *readers: tuple[int | None, _Reader]) -> None:
        """An edge of the graph outlasts a later change in place, as long as `output` is no view."""
        if self.records is not None and output.requires_grad:
            self._taps.append((get_gradient_edge(output), list(readers)))

    def _by_record(self, values: Tensor) -> Tensor:
        return values.unflatten(1, (self.records, -1))
