"""Giving any model a linear head that reads its features at a common width, as HtFLlib's models have."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from privfed.models.adapted import Adapted
from privfed.models.networks.features import with_features


class FeaturePooling(nn.Module):
    """Averages the last axis down to `width` values, or repeats it up to them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] == self.width:
            return x
        pooled = functional.adaptive_avg_pool1d(x.flatten(0, -2)[:, None], self.width)
        return pooled.reshape(*x.shape[:-1], self.width)


class Features(nn.Module):
    """A model as far as its features: what its head reads, or its logits if it has no linear layer."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return with_features(self.model, partial(self.model, x)).features[0]


def with_pooled_head(module: nn.Module, input_shape: tuple[int, ...], width: int, outputs: int) -> nn.Sequential:
    """A chain of the module's features, pooled to `width`, and a linear head, whose weights come last.

    It shares the module's layers, and may freeze its old head, so pass a copy. A chain that already ends so is kept.

    Example:
        >>> chain = nn.Sequential(nn.Linear(6, 20), nn.ReLU(), nn.Linear(20, 3))
        >>> with_pooled_head(chain, (6,), 8, 3)[-1]
        Linear(in_features=8, out_features=3, bias=True)
    """
    features = Features(module)
    was_training = module.training
    with torch.enable_grad():
        found = features.eval()(torch.zeros(3, *input_shape))
    features.train(was_training)
    chain = module.inner if isinstance(module, Adapted) and not module.changes_output else module
    if isinstance(chain, nn.Sequential) and _ends_in_head(chain, found.shape[1]):
        *body, head = chain
        if head.in_features != width:
            return nn.Sequential(*body, FeaturePooling(width), nn.Linear(width, outputs))
        if head.bias is not None and all(own.requires_grad for own in head.parameters()):
            return chain
    _freeze_old_head(module, found, input_shape)
    return nn.Sequential(features, FeaturePooling(width), nn.Linear(width, outputs))


def _ends_in_head(chain: nn.Sequential, features: int) -> bool:
    """Exact types only, since a subclass or a hook may compute anything."""
    *body, head = chain
    earlier = {id(own) for layer in body for own in layer.parameters()}
    return (
        type(chain) is nn.Sequential
        and type(head) is nn.Linear
        and head.in_features == features
        and not any(id(own) in earlier for own in head.parameters())
        and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in (chain, head))
    )


def _freeze_old_head(module: nn.Module, features: Tensor, input_shape: tuple[int, ...]) -> None:
    """Weights that shape the logits and not the features would only gather noise."""
    was_training, trained = module.training, [own for own in module.parameters() if own.requires_grad]
    with torch.enable_grad():
        logits = module.eval()(torch.zeros(3, *input_shape))
        of_features, of_logits = _shaping(features, trained), _shaping(logits, trained)
    module.train(was_training)
    for place in of_logits - of_features:
        trained[place].requires_grad_(False)


def _shaping(output: Tensor, parameters: list[nn.Parameter]) -> set[int]:
    if not (output.requires_grad and parameters):
        return set()
    gradients = torch.autograd.grad(output.sum(), parameters, allow_unused=True)
    return {place for place, gradient in enumerate(gradients) if gradient is not None}
