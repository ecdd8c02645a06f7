"""Exact inversion of a batch, from a first linear layer that a ReLU follows (SPEAR; Dimitrov et al., 2024).

The layer's gradient, with the bias's as a last column, is A·[X, 1], where A [units, records] is zero wherever a record
leaves a unit off. Its SVD gives the span of A's columns, and their zeros pick them out of that span.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_DRAWS_AT_ONCE = 2000
_MOST_DIRECTIONS = 300
_PASSES = 2
_LEAST_NOISE = 1e-9  # of the largest entry
_RANK_MARGIN = 3.0  # times the largest singular value of the noise
_ZERO_DEVIATIONS = 6.0
_DRAWN_DEVIATIONS = 30.0  # a direction from the fewest rows that fix it is less precise
_SAME_DIRECTION = 1e-3


@dataclass(frozen=True)
class ExactBatch:
    """The result of `invert_exactly`.

    Attributes:
        inputs: [records, features], in any order. Where fewer were found, some are repeated.
        agreement: The share of pairs of a record and a unit in which the unit is on exactly where it has a gradient.
            At 1 the attacker knows that it has succeeded, unless some are repeated: two records that switch the same
            units can come back as one blend.
        is_low_rank: Whether the gradient has at most the batch's rank. With more than faint noise it has not.
    """

    inputs: Tensor
    agreement: float
    is_low_rank: bool


def invert_exactly(
    layer: tuple[Tensor, Tensor], gradient: tuple[Tensor, Tensor], records: int, seed: int = 0, draws: int = 40_000
) -> ExactBatch:
    """A batch's inputs, read from the gradient of a first linear layer that a ReLU follows (Dimitrov et al., 2024).

    It needs no labels, and clipping each record does not stop it. Little noise does, so **a failure is no evidence of
    privacy**. The records must be linearly independent, and well fewer than the units and the features.

    Args:
        layer: The weight [units, features] and the bias [units].
        gradient: Theirs, at any scale.
        records: The batch's size.
        seed: Of the draws of units.
        draws: The most sets of units that are tried. The number that is needed doubles with each record.
    """
    weights, matrix = (torch.column_stack(pair).detach().double().cpu() for pair in (layer, gradient))
    if weights.shape != matrix.shape or not 1 <= records < min(matrix.shape):
        raise ValueError("expected a gradient shaped as its layer, and fewer records than units and features")
    moved = matrix.any(1)
    if moved.sum() <= records:
        return ExactBatch(layer[0].new_zeros(records, matrix.shape[1] - 1), 0.0, True)
    factors = _Factors.of(matrix[moved] / matrix.abs().max(), weights[moved], records)
    generator, rank = torch.Generator().manual_seed(seed), len(factors.right)
    # The singular vectors stand in for the columns that are not found.
    basis, directions = torch.eye(rank).double(), torch.empty(0, rank).double()
    for _ in range(0, draws if factors.is_low_rank and rank > 1 else 0, _DRAWS_AT_ONCE):
        fresh = factors.drawn(basis, generator)
        directions = factors.sparsest(torch.cat([directions, fresh]))
        if len(fresh):
            tried = (factors.improved(own, torch.cat([directions, fresh])) for own in (basis, _independent(directions)))
            basis = max(tried, key=lambda own: float(factors.agreement(own)))
        if factors.agreement(basis) == 1:
            break
    inputs = factors.inputs(basis)[torch.arange(records) % rank, :-1].to(layer[0]).nan_to_num(0, 0, 0)
    return ExactBatch(inputs, float(factors.agreement(basis)), factors.is_low_rank)


def _independent(directions: Tensor) -> Tensor:
    """A basis of the first directions that are independent, which axes fill up, [rank, rank]."""
    rest = spare = torch.cat([directions, torch.eye(directions.shape[1]).double()])
    chosen = []
    for _ in range(directions.shape[1]):
        chosen.append(int((rest.norm(dim=1) > _SAME_DIRECTION).int().argmax()))
        unit = rest[chosen[-1]] / rest[chosen[-1]].norm()
        rest = rest - (rest @ unit).outer(unit)
    return spare[chosen]


@dataclass(frozen=True)
class _Factors:
    """The gradient as `left`·`right`, up to `noise` in each entry. A direction q stands for the column `left`·q."""

    left: Tensor
    right: Tensor
    weights: Tensor
    noise: float
    is_low_rank: bool

    @classmethod
    def of(cls, matrix: Tensor, weights: Tensor, records: int) -> "_Factors":
        """A difference of float32 weights is rounded far above float32's precision, so the noise is measured."""
        left, values, right = torch.linalg.svd(matrix, full_matrices=False)
        units, width = (side - records for side in matrix.shape)
        noise = max(_LEAST_NOISE, float(values[records:].norm()) / (units * width) ** 0.5)
        rank = int((values[:records] > _RANK_MARGIN * noise * sum(side**0.5 for side in matrix.shape)).sum())
        is_low_rank, rank = rank > 0 and bool(values[records] < 1e-2 * values[rank - 1]), rank or records
        return cls(left[:, :rank] * values[:rank], right[:rank], weights, noise, is_low_rank)

    def zeros(self, directions: Tensor, deviations: float = _ZERO_DEVIATIONS) -> Tensor:
        """Where the columns of unit directions [..., rank] are zero, [..., units]."""
        return (directions @ self.left.T).abs() < deviations * self.noise

    def drawn(self, basis: Tensor, generator: torch.Generator) -> Tensor:
        """Directions that send some random rows to zero, and then prove to send others there too.

        Half of the draws are among the units that a record of `basis` leaves off, since a rough record has most right.
        """
        units, rank = self.left.shape
        keys, guided = torch.rand(_DRAWS_AT_ONCE, units, generator=generator), torch.arange(_DRAWS_AT_ONCE // 2)
        keys[guided] += (self.inputs(basis) @ self.weights.T < 0)[guided % rank]
        rows = keys.topk(rank - 1).indices
        directions = torch.linalg.qr(self.left[rows].mT, mode="complete").Q[..., -1]
        zeros = self.zeros(directions, _DRAWN_DEVIATIONS)
        for _ in range(2):
            zeros = zeros[zeros.sum(1) > rank].unique(dim=0)
            _, values, vectors = torch.linalg.svd(self.left * zeros[..., None], full_matrices=False)
            directions = vectors[values[:, -2] > _DRAWN_DEVIATIONS * self.noise, -1]
            zeros = self.zeros(directions)
        return directions[zeros.sum(1) > rank]

    def sparsest(self, directions: Tensor) -> Tensor:
        """One for each pattern of zeros, with the most zeros first."""
        first: dict[bytes, int] = {}
        for index, pattern in enumerate(zeros := self.zeros(directions)):
            first.setdefault(pattern.numpy().tobytes(), index)
        return directions[sorted(first.values(), key=lambda index: -int(zeros[index].sum()))[:_MOST_DIRECTIONS]]

    def improved(self, basis: Tensor, directions: Tensor) -> Tensor:
        """The basis, with single directions swapped while the agreement rises."""
        for place in list(range(len(basis))) * _PASSES:
            if (score := self.agreement(basis)) == 1:
                break
            swapped = basis.repeat(len(directions), 1, 1)
            swapped[:, place] = directions
            if (scores := self.agreement(swapped)).max() > score:
                basis = swapped[scores.argmax()]
        return basis

    def inputs(self, basis: Tensor) -> Tensor:
        """The records that go with these directions, each with a 1 after it."""
        scaled = torch.linalg.inv_ex(basis.mT).inverse @ self.right
        return scaled / scaled[:, -1:]

    def agreement(self, bases: Tensor) -> Tensor:
        """For each basis [..., rank, rank], how well its records switch the units as its zeros say."""
        inverses = torch.linalg.inv_ex(bases.mT).inverse
        is_on = inverses @ (self.right @ self.weights.T) / (inverses @ self.right[:, -1:]) > 0
        is_regular = inverses.abs().amax((-1, -2)) < _SAME_DIRECTION**-2
        return (is_on != self.zeros(bases)).double().mean((-1, -2)) * is_regular
