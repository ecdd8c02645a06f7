"""Whether an update is the assumed training plus noise. Only then does an attack's failure say anything."""

import math

import torch
from torch import Tensor

from privfed.threats.recorded.training import Weights, flat

# The mean size over the root mean square is 0.80 for normal values, less for gradients, and 1 for signs.
_EVEN_SIZES = 0.87
CLEAR_ERRORS = 4.0
_LEAST_VALUES, _LEAST_NOISE, _MOST_ZEROS, _MOST_KURTOSIS, _MOST_SIDE = 100, 1e-3, 0.01, 9.0, 512


def has_even_steps(change: Weights) -> bool:
    """Whether nearly every weight that moved did so by the same amount, as in Adam's first steps."""
    sizes = flat(change).double().abs()
    return bool(sizes[sizes > 0].mean() > _EVEN_SIZES * sizes[sizes > 0].square().mean().sqrt())


def is_rounded(tensors: Weights) -> bool:
    """Whether all values are those of 16-bit floats."""
    values = flat(tensors)
    return any(torch.equal(values, values.to(kind).to(values.dtype)) for kind in (torch.float16, torch.bfloat16))


def cosine(first: Weights, second: Weights) -> float:
    """Between two changes of the same tensors."""
    return float(torch.cosine_similarity(flat(first).double(), flat(second).double(), 0, 1e-100).nan_to_num(0))


def goes_against(change: Weights, direction: Weights, multiple: float = 0.0) -> bool:
    """Whether a change goes back along a direction by more than this multiple of it, and more than noise would."""
    values, along = flat(change).double(), flat(direction).double()
    slope = values @ along / (along @ along)
    error = (values - slope * along).square().mean().sqrt() / along.norm()
    return bool(-slope > max(multiple, CLEAR_ERRORS * float(error)))


def unexplained(change: Weights, replay: Weights, weights: Weights) -> Weights:
    """What is left of a change without its best multiples of a `replay` and, for weight decay, of the weights."""
    values, basis = flat(change).double(), torch.stack([flat(replay), flat(weights)], 1).double().nan_to_num(0, 0, 0)
    rest = values - basis @ (torch.linalg.pinv(basis) @ values)
    parts = rest.split([own.numel() for own in change.values()])
    return {name: part.view(own.shape) for (name, own), part in zip(change.items(), parts, strict=True)}


def is_negligible(rest: Weights, change: Weights) -> bool:
    """Whether the replay explains the change, up to rounding."""
    return bool(flat(rest).norm() < _LEAST_NOISE * flat(change).double().norm())


def is_noise(rest: Weights, change: Weights) -> bool:
    """Whether the rest looks like independent draws from one bell-shaped law.

    Another optimizer, other steps or other records leave exact zeros, tensors of unequal size, or a low rank.
    """
    values = flat(rest)
    if len(values) < _LEAST_VALUES or is_negligible(rest, change) or (flat(change) == 0).double().mean() > _MOST_ZEROS:
        return False
    deviation = values.square().mean().sqrt()
    kurtosis = float((values / deviation).pow(4).mean())
    is_bell = 2.9 - 3 * math.sqrt(24 / len(values)) < kurtosis < _MOST_KURTOSIS
    return is_bell and all(_is_white(part / deviation) for part in rest.values())


def _is_white(part: Tensor) -> bool:
    if abs(float(part.square().mean()) - 1) > 0.05 + 7 / math.sqrt(part.numel()) + 12 / part.numel():
        return False
    if part.dim() < 2:
        return True
    block = part.flatten(1)[:_MOST_SIDE, :_MOST_SIDE]
    # The largest singular value of noise is close to the sum of the roots of its sides.
    return float(torch.linalg.matrix_norm(block, 2)) < 1.03 * sum(map(math.sqrt, block.shape)) + 1.5
