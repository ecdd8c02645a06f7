"""Exact inversion of a first linear layer (Phong et al., 2018)."""

import torch
from torch import Tensor


def invert_linear_layer(weight_gradient: Tensor, bias_gradient: Tensor) -> Tensor:
    """The input of a linear layer, read exactly from its gradient (Phong et al., 2018): x = Σ gᵢ·Gᵢ / Σ gᵢ².

    Scale cancels, so clipping alone does not stop it. For a batch of several records it gives a blend of them, and for
    no gradient it gives zeros.

    Args:
        weight_gradient: G, [..., units, features].
        bias_gradient: g, [..., units].

    >>> record, slope = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([0.5, -0.25])
    >>> invert_linear_layer(slope.outer(record), slope)
    tensor([1., 2., 3.])
    """
    if weight_gradient.shape[:-1] != bias_gradient.shape:
        raise ValueError(f"weight gradient {tuple(weight_gradient.shape)} and bias {tuple(bias_gradient.shape)} differ")
    rows, bias = weight_gradient.double(), bias_gradient.double()[..., None]
    energy = bias.square().sum(-2)
    return torch.where(energy > 0, (bias * rows).sum(-2) / energy, 0).to(weight_gradient.dtype)
