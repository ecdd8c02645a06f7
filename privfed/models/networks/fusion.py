"""Two models whose features are mixed before their heads read them."""

from typing import cast

import torch
from torch import Tensor, nn


class Fused(nn.Module):
    """A client's `own` model and a `shared` one, each a chain that ends in a linear head.

    A linear map mixes both models' features. The own head reads all of the result, and the shared head its first
    values. The output is the own head's logits, and with `both_heads` the shared head's after them.

    Example:
        >>> own, shared = (nn.Sequential(nn.Linear(6, width), nn.ReLU(), nn.Linear(width, 3)) for width in (8, 4))
        >>> Fused(own, shared, both_heads=True)(torch.zeros(5, 6)).shape
        torch.Size([5, 6])
    """

    def __init__(self, own: nn.Sequential, shared: nn.Sequential, both_heads: bool) -> None:
        super().__init__()
        self.width, self.shared_width = (cast(nn.Linear, chain[-1]).in_features for chain in (own, shared))
        self.own, self.mix, self.shared = own, nn.Linear(self.shared_width + self.width, self.width), shared
        self._both_heads = both_heads

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.mix(torch.cat([_features(self.shared, x), _features(self.own, x)], 1))
        if not self._both_heads:
            return self.own[-1](mixed)
        second = self.shared[-1](mixed[:, : self.shared_width])
        return torch.cat([self.own[-1](mixed), second], 1)


def _features(chain: nn.Sequential, x: Tensor) -> Tensor:
    x = x.clone()  # a layer may work in place, and the other model reads it too
    for layer in list(chain)[:-1]:
        x = layer(x)
    return x.flatten(1)
