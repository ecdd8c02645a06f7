"""Bounding a vector's length where no mechanism is involved."""

from torch import Tensor


def within_norm(vectors: Tensor, limit: float) -> Tensor:
    """Each vector along the last axis, scaled down to at most this length. It is differentiable, and keeps NaN."""
    return vectors * (limit / vectors.norm(dim=-1, keepdim=True).clamp(min=limit))
