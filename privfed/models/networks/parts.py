"""Records' gradients, held for each of a model's tensors in whichever form is smallest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

_LONGEST_SUM = 4096  # a longer float32 sum of squares drifts


class Part(Protocol):
    """Every record's gradient in one tensor, from one use of it."""

    def squares(self) -> Tensor:
        """The squared norms, [lanes, records]. Rounding may raise them, and must not lower them by much."""

    def rows(self) -> Tensor:
        """The gradients themselves, [lanes, records, values]."""

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """[lanes, values], for weights [lanes, records]."""

    def finite(self) -> "Part":
        """With zeros for NaN and infinity, so that a weight of zero removes a record."""


@dataclass(frozen=True)
class Rows:
    """Gradients that are written out, [lanes, records, values]."""

    values: Tensor

    def squares(self) -> Tensor:
        return _squares(self.values)

    def rows(self) -> Tensor:
        return self.values

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return torch.bmm(weights[:, None], self.values)[:, 0]

    def finite(self) -> "Rows":
        return Rows(_finite(self.values))


@dataclass(frozen=True)
class Products:
    """A matrix's gradients Σₜ gₜaₜᵀ, held as its inputs a and output gradients g, [lanes, records, positions, …].

    The squared norm is Σₛₜ (gₛ·gₜ)(aₛ·aₜ), and a weighted sum over records is one matrix product.
    """

    inputs: Tensor
    gradients: Tensor

    def squares(self) -> Tensor:
        a, g = self.inputs, self.gradients
        # Each includes what may have underflowed, since a tiny g can square to 0 beside a huge input.
        lengths = _squares(a), _squares(g)
        if a.shape[2] == 1:
            return (lengths[0] * lengths[1])[..., 0]
        limits = torch.finfo(a.dtype)
        # Positions can cancel, and rounding would then hide the rest of the sum.
        rounding = 4 * limits.eps * (lengths[0] * lengths[1]).sqrt().sum(2).square()
        underflow = a.shape[2] * limits.tiny * (g.shape[3] * lengths[0] + a.shape[3] * lengths[1]).sum(2)
        return ((a @ a.mT) * (g @ g.mT)).sum((2, 3)).abs() + rounding + underflow

    def rows(self) -> Tensor:
        return (self.gradients.mT @ self.inputs).flatten(2)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        scaled = self.gradients * weights[..., None, None]
        return torch.bmm(scaled.flatten(1, 2).mT, self.inputs.flatten(1, 2)).flatten(1)

    def finite(self) -> "Products":
        return Products(_finite(self.inputs), _finite(self.gradients))

    def is_small(self) -> bool:
        return products_are_smaller(self.inputs.shape[2], self.inputs.shape[3], self.gradients.shape[3])


@dataclass(frozen=True)
class Lookups:
    """A table's gradients, held as the rows read, [lanes, records, positions], and each reading's gradient."""

    indices: Tensor
    gradients: Tensor
    table_rows: int

    def squares(self) -> Tensor:
        if self.indices.shape[2] > self.table_rows:
            return _squares(self.rows())
        same = (self.indices[..., None] == self.indices[..., None, :]).to(self.gradients.dtype)
        # A row that is read k times shows its total at each of the k positions.
        return (_squares(same @ self.gradients) / same.sum(3)).sum(2)

    def rows(self) -> Tensor:
        return self._added(self.indices, self.gradients)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self._added(self.indices.flatten(1), (self.gradients * weights[..., None, None]).flatten(1, 2))

    def finite(self) -> "Lookups":
        return Lookups(self.indices, _finite(self.gradients), self.table_rows)

    def _added(self, indices: Tensor, values: Tensor) -> Tensor:
        table = values.new_zeros(*values.shape[:-2], self.table_rows, values.shape[-1])
        return table.scatter_add_(-2, indices[..., None].expand_as(values), values).flatten(-2)


@dataclass(frozen=True)
class ChannelsLast:
    """A kernel's gradients whose values run as [outputs, taps, channels], where the kernel's have channels first."""

    part: Part
    taps: int
    channels: int

    def squares(self) -> Tensor:
        return self.part.squares()

    def rows(self) -> Tensor:
        return self._reordered(self.part.rows())

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self._reordered(self.part.weighted_sum(weights))

    def finite(self) -> "ChannelsLast":
        return ChannelsLast(self.part.finite(), self.taps, self.channels)

    def _reordered(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (-1, self.taps, self.channels)).mT.flatten(-3)


class ByTensor:
    """Records' whole gradients, as `Contributions`.

    Args:
        uses: For each of the model's tensors, a part for each time that it was used.
        sizes: Each tensor's number of values.
        zeros: [lanes, records].
    """

    def __init__(self, uses: Sequence[Sequence[Part]], sizes: Sequence[int], zeros: Tensor) -> None:
        self._parts, self._sizes = [_joined(own) if own else None for own in uses], sizes
        self._norms = torch.stack([zeros, *(part.squares() for part in self._parts if part)]).sum(0).sqrt()
        if may_not_be_finite(self._norms):
            for place, part in enumerate(self._parts):
                self._parts[place] = part.finite() if part else None

    def norms(self) -> Tensor:
        return self._norms

    def weighted_sum(self, weights: Tensor) -> Tensor:
        weights = torch.where(self._norms.isfinite(), weights.to(self._norms.dtype), 0)
        pairs = zip(self._parts, self._sizes, strict=True)
        return torch.cat(
            [part.weighted_sum(weights) if part else weights.new_zeros(len(weights), size) for part, size in pairs], 1
        )


def products_are_smaller(positions: int, inputs: int, outputs: int) -> bool:
    """Whether `Products` take less room than the matrix's gradient does."""
    return positions == 1 or positions * (inputs + outputs) < inputs * outputs


def may_not_be_finite(norms: Tensor) -> bool:
    """Looking is free on the CPU. On any other device it would wait, so there values are masked unseen."""
    return not norms.is_cpu or not math.isfinite(norms.max())


def _joined(uses: Sequence[Part]) -> Part:
    """A tensor's gradient is the sum over its uses, whose norm is not found from theirs."""
    products = [part for part in uses if isinstance(part, Products)]
    others: list[Part] = [part for part in uses if not isinstance(part, Products)]
    if len(products) > 1:
        inputs, gradients = [part.inputs for part in products], [part.gradients for part in products]
        products = [Products(torch.cat(inputs, 2), torch.cat(gradients, 2))]
    others += [part if part.is_small() else Rows(part.rows()) for part in products]
    first, *rest = others
    return Rows(sum((part.rows() for part in rest), first.rows())) if rest else first


def _squares(values: Tensor) -> Tensor:
    """Sums of squares along the last axis, with what may have underflowed."""
    size = values.shape[-1]
    if values.stride(-1) != 1:  # torch's norm is slow along any axis but the innermost
        found = (values * values).sum(-1)
    else:
        found = torch.linalg.vector_norm(values.unflatten(-1, (-1, _piece(size))), dim=-1).square_().sum(-1)
    return found.add_(size * torch.finfo(values.dtype).tiny)


@cache
def _piece(size: int) -> int:
    return next(length for length in range(min(size, _LONGEST_SUM), 0, -1) if size % length == 0)


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0, 0, 0)
