"""Contributions, and the clipped sum that bounds what any one of them can change."""

import math
from copy import copy
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from accounting.validation import InvalidValueError, check_count


class Contributions(Protocol):
    """One vector for each unit in each lane. The vectors need never be built."""

    def norms(self) -> Tensor:
        """L2 norms, [lanes, units]; not finite for a vector that is not."""

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """[lanes, size] for weights [lanes, units]. A vector that is not finite must count as exactly zero."""


class Vectors:
    """Contributions that are plain rows of a tensor, [lanes, units, size]. Laplace noise needs norms of order 1."""

    def __init__(self, rows: Tensor, order: int = 2) -> None:
        self.order = order
        # Half precision rounds a clipped norm to as much as 1.005 times the bound.
        rows = rows.detach().to(torch.promote_types(rows.dtype, torch.float32))
        self._norms = _norms(rows) if order == 2 else rows.abs().sum(-1)
        finite = self._norms.isfinite()
        # Asking a GPU whether all are finite would wait for it.
        self._rows = rows if rows.is_cpu and finite.all() else torch.where(finite[..., None], rows, 0)

    @property
    def rows(self) -> Tensor:
        """The vectors, with zeros in place of any that is not finite."""
        return self._rows

    def with_rows(self, rows: Tensor) -> "Vectors":
        """Other vectors, which are summed in the same way."""
        other = copy(self)
        Vectors.__init__(other, rows, self.order)
        return other

    def norms(self) -> Tensor:
        return self._norms

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self.weighted_sums(weights[:, None])[:, 0]

    def weighted_sums(self, weights: Tensor) -> Tensor:
        """Several at once: [lanes, sums, size] for weights [lanes, sums, units]."""
        return torch.bmm(weights.to(self._rows.dtype), self._rows)


class Slotted(Vectors):
    """Vectors that are not added up: each goes to its own one of `count` slots, by `slots` [lanes, units]."""

    def __init__(self, rows: Tensor, slots: Tensor, count: int) -> None:
        super().__init__(rows)
        self._places = slots + count * torch.arange(len(slots), device=slots.device)[:, None]
        self._count = count

    def weighted_sum(self, weights: Tensor) -> Tensor:
        scaled = (self._rows * weights.to(self._rows.dtype)[..., None]).flatten(0, 1)
        slots = scaled.new_zeros(len(weights) * self._count, scaled.shape[1])
        return slots.index_add_(0, self._places.flatten(), scaled).view(len(weights), -1)


class OneHots:
    """Vectors of one length, each along one coordinate of [lanes, units]. Beyond `size` they are zero."""

    def __init__(self, coordinates: Tensor, length: float, like: Tensor) -> None:
        self._size = like.shape[-1]
        self._coordinates = coordinates.clamp(max=self._size - 1)
        self._lengths = (coordinates < self._size).to(like.dtype) * length

    def norms(self) -> Tensor:
        return self._lengths

    def weighted_sum(self, weights: Tensor) -> Tensor:
        zeros = self._lengths.new_zeros(len(weights), self._size)
        return zeros.scatter_add_(1, self._coordinates, weights * self._lengths)


def _norms(rows: Tensor) -> Tensor:
    """In pieces, because one long float32 sum of squares drifts, and a float64 copy is slow."""
    pieces = [torch.linalg.vector_norm(piece, dim=-1) for piece in rows.split(4096, dim=-1)]
    lost_to_underflow = math.sqrt(rows.shape[-1] * torch.finfo(rows.dtype).tiny)
    return torch.stack(pieces).square().sum(0).sqrt() + lost_to_underflow


@dataclass(frozen=True)
class Contributed:
    """Contributions with their options, each [lanes, units].

    `weights` scale the clipped vectors and are clamped to [0, 1]. `groups` send each vector to one of several
    sums, and a vector outside all groups counts as zero. Neither raises an error, which would reveal a record.
    """

    contributions: Contributions
    weights: Tensor | None = None
    groups: Tensor | None = None

    def factors(self, clip: float, mask: Tensor) -> Tensor:
        """What each vector is multiplied by: min(1, C/norm) times its weight, and 0 for padding and NaN."""
        norms = self.contributions.norms()
        for field, values in (("contributions", norms), ("weights", self.weights), ("groups", self.groups)):
            if values is not None and values.shape != mask.shape:
                raise InvalidValueError(
                    field, f"must have one entry for each of the {mask.shape[1]} sampled units, not {values.shape[-1]}"
                )
        factors = (clip / norms.clamp(min=clip)).nan_to_num_(0) * mask
        return factors if self.weights is None else factors * self.weights.detach().nan_to_num(0).clamp(0, 1)

    def sum(self, factors: Tensor, group_count: int | None) -> Tensor:
        """[lanes, size], or with groups [lanes, group_count × size]."""
        if self.groups is None and group_count is None:
            return self.contributions.weighted_sum(factors)
        if self.groups is None:
            raise InvalidValueError("groups", "must be given together with group_count")
        groups = range(check_count("group_count", group_count, least=1))
        if type(self.contributions) is Vectors:
            belongs = self.groups[:, None] == torch.arange(len(groups), device=factors.device)[:, None]
            return self.contributions.weighted_sums(factors[:, None] * belongs).flatten(1)
        return torch.cat([self.contributions.weighted_sum(factors * (self.groups == group)) for group in groups], 1)
