"""The malicious server's imprint attack (Fowl et al., 2022). A record that is alone in its bin comes back exactly."""

import torch
from torch import Tensor, nn

# Small weights keep an update from being lost in the rounding of the weights that it is added to.
_SCALE = 1e-3


def imprint_model(public: Tensor, classes: int, bins: int = 128, seed: int = 0) -> nn.Sequential:
    """A malicious server's model, whose gradient sorts records into bins (Fowl et al., 2022). See `read_imprint`.

    The units of its first layer all measure one projection, with thresholds at that projection's quantiles.

    Args:
        public: Records like the victim's, [records, …], which give the quantiles.
        classes: The number of its outputs.
        bins: The number of units. A record that is alone in its bin comes back exactly.
        seed: Picks the projection.
    """
    flat = public.flatten(1)
    direction = torch.randn(flat.shape[1], generator=torch.Generator().manual_seed(seed))
    direction *= _SCALE / (flat @ direction).std().clamp(min=1e-12)
    thresholds = (flat @ direction).quantile(torch.arange(bins) / bins)
    thresholds[0] -= 10 * _SCALE
    with torch.random.fork_rng(devices=[]):
        first, second = nn.Linear(flat.shape[1], bins), nn.Linear(bins, classes)
    with torch.no_grad():
        first.weight.copy_(direction)
        first.bias.copy_(-thresholds)
        # Every unit gets the same gradient from a record, and no label makes it zero.
        second.weight.copy_((torch.arange(classes) % 2 - 0.5)[:, None])
        second.bias.zero_()
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second)


def read_imprint(weight_gradient: Tensor, bias_gradient: Tensor, count: int) -> Tensor:
    """The flat records in the fullest bins of an `imprint_model` (Fowl et al., 2022), [count, features].

    Args:
        weight_gradient: Its first layer's gradient or update, [bins, features]. A sum over clients works too.
        bias_gradient: The same for that layer's bias, [bins].
        count: How many bins to read.
    """
    rows, masses = (-torch.cat([g.double(), 0 * g[:1]]).diff(dim=0) for g in (weight_gradient, bias_gradient))
    fullest = masses.abs().argsort(descending=True)[torch.arange(count) % len(masses)]
    return (rows[fullest] / masses[fullest, None]).nan_to_num(0).to(weight_gradient.dtype)
