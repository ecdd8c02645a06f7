"""A ReLU that tells gradient matching which way its switch lies."""

import torch
from torch import Tensor, nn

_RELATIVE_WIDTH = 0.5


class GuidingReLU(nn.Module):
    """ReLU in value and slope, with a sigmoid's second derivative.

    A true ReLU has none, so the search can't feel that a unit is on where it should be off, and stalls.
    """

    def forward(self, x: Tensor) -> Tensor:
        here = x.detach()
        width = _RELATIVE_WIDTH * here.std(correction=0).clamp(min=1e-12)
        soft = torch.sigmoid(here / width)
        # The second term and its slope are zero at x, so it adds curvature alone.
        return x.relu() + soft * (1 - soft) / (2 * width) * (x - here).square()


def guide_relus(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.ReLU:
                setattr(parent, name, GuidingReLU())
