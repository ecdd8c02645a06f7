"""Forms of torch's random functions that draw anew for each lane and record under `vmap`.

torch's own fill a tensor in place, which `vmap` refuses.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if not dropout_p:
        return None
    if enable_gqa:
        key, value = (part.repeat_interleave(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is None:
        return functional.dropout(scores.softmax(-1), dropout_p) @ value
    scores = scores + attn_mask if attn_mask.is_floating_point() else torch.where(attn_mask, scores, -math.inf)
    sees_nothing = scores.isneginf().all(-1, keepdim=True)  # torch gives such a query zeros, not NaN
    weights = scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)
    return functional.dropout(weights, dropout_p) @ value


def _multi_head_attention(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
    """When it is asked for its weights, torch applies plain dropout to them."""
    need_weights, kwargs["need_weights"] = kwargs["need_weights"], True
    output, weights = functional.multi_head_attention_forward(*args, **kwargs)
    return output, weights if need_weights else None


def _rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    slopes = lower + (upper - lower) * (torch.rand_like(input) if training else 0.5)
    factors = torch.where(input > 0, input.new_ones(()), slopes)
    return input.mul_(factors) if inplace else input * factors


def _empty(*args: Any, **kwargs: Any) -> Tensor | None:
    """Room for a mask, as in stochastic depth. A random tensor has a place for each record, and an empty one hasn't."""
    return torch.rand(*args, **kwargs) if (kwargs.get("dtype") or torch.float32).is_floating_point else None


def _bernoulli_in_place(mask: Tensor, p: float | Tensor = 0.5, generator: Any = None) -> Tensor | None:
    return mask.copy_(torch.rand(mask.shape, device=mask.device) < p) if generator is None else None


# Each takes the arguments of torch's function, and returns None to leave the call to torch.
DRAWN_APART: dict[Any, Callable[..., Any]] = {
    functional.scaled_dot_product_attention: _dot_product_attention,
    functional.multi_head_attention_forward: _multi_head_attention,
    functional.rrelu: _rrelu,
    torch.empty: _empty,
    Tensor.bernoulli_: _bernoulli_in_place,
}
