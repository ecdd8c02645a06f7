"""The indicator I(l, σ) = (l − τ)·σ + λ·(ln σ)², its minimiser, and the sampling weights that follow."""

import math

import torch
from scipy import special
from torch import Tensor

_KDE_ROWS_AT_ONCE = 1024


def confidence(excess: Tensor, regulariser: float) -> Tensor:
    """σ* = exp(−W₀(max(−1/e, (l − τ)/2λ))). SciPy gives NaN at the branch point, where σ* is e."""
    argument = (excess.detach().double() / (2 * regulariser)).nan_to_num(1e9, 1e9)
    inside = argument > -1 / math.e + 1e-12
    lambert = special.lambertw(torch.where(inside, argument, 0).cpu().numpy(), tol=1e-10).real
    return torch.where(inside, argument.new_tensor(-lambert).exp(), math.e).to(excess.dtype)


def indicator(excess: Tensor, sigma: Tensor, regulariser: float) -> Tensor:
    return excess * sigma + regulariser * sigma.log().square()


def bounded_statistics(losses: Tensor, sigma: Tensor, values: Tensor) -> Tensor:
    """Three values from −1 to 1 for each record, from which Ī, τ and the mean σ* follow."""
    return torch.stack([values.clamp(-2, 2) / 2, sigma * losses.clamp(max=5) / (5 * math.e), sigma / math.e], -1)


def class_ratios(targets: Tensor, counts: Tensor) -> Tensor:
    """clamp(P*/P⁰, 0.1, 10), scaled to a mean of 1 over a client's records: [clients, classes]."""
    own = counts / counts.sum(1, keepdim=True).clamp(min=1)
    ratios = (targets / own.clamp(min=1e-9)).clamp(0.1, 10)
    return ratios / (own * ratios).sum(1, keepdim=True)


def kde_weights(values: Tensor, sigma: Tensor, bandwidth: float | None = None) -> Tensor:
    """For one client: the σ*-weighted over the plain density of its indicator values, with Scott's bandwidth."""
    spread = float(values.std()) if len(values) > 1 else 0.0
    if not spread > 0:
        return torch.ones_like(sigma)
    scaled = values / (bandwidth or spread * len(values) ** -0.2)
    return torch.cat(
        [(-((part[:, None] - scaled) ** 2) / 2).softmax(1) @ sigma for part in scaled.split(_KDE_ROWS_AT_ONCE)]
    )


def adaptive_rates(indicators: Tensor) -> Tensor:
    """Factors from 0.5 to 1.5 along the last axis, in the order of the indicators; 1 if all are equal."""
    least, spread = (
        indicators.amin(-1, keepdim=True),
        indicators.amax(-1, keepdim=True) - indicators.amin(-1, keepdim=True),
    )
    return torch.where(spread > 0, 0.5 + (indicators - least) / spread, 1)
