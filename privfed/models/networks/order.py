"""The order in which a model uses its parameters, which need not be the one in which it declares them."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from privfed.models.building import seeded_torch

_TRIAL_RECORDS = 3


class Use(NamedTuple):
    """A call in which the parameters of these `names` meet the records. `is_direct` if nothing changed them first."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    is_direct: bool


def uses_of(module: nn.Module, input_shape: tuple[int, ...]) -> list[Use]:
    """Those of one pass in evaluation mode. A copy is tried on zeros, so no private record has a say."""
    module = copy.deepcopy(module).cpu().eval()
    with torch.device("cpu"), seeded_torch(0), torch.no_grad():
        x = torch.zeros(_TRIAL_RECORDS, *input_shape, dtype=next(module.parameters()).dtype)
        with _Trace(module) as trace:
            module(x)
    return trace.uses


def in_order_of_use(tensors: Mapping[str, Tensor], uses: Iterable[Use]) -> list[Tensor]:
    """Tensors that are named as parameters are, from the input to the output, without those that the pass left out."""
    return [tensors[name] for name in dict.fromkeys(name for use in uses for name in use.names) if name in tensors]


class _Trace(TorchFunctionMode):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.uses: list[Use] = []
        self._parameters = set(module.parameters())
        self._made_of: dict[Tensor, tuple[str, ...]] = {own: (name,) for name, own in module.named_parameters()}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        found = function(*args, **(kwargs or {}))
        given, made = (
            [own for own in tree_leaves(part) if isinstance(own, Tensor)] for part in ((args, kwargs), found)
        )
        weights = [own for own in given if own in self._made_of]
        names = tuple(dict.fromkeys(name for own in weights for name in self._made_of[own]))
        if weights and len(weights) == len(given):  # a transposed or normalised weight counts where it is applied
            self._made_of.update(dict.fromkeys(made, names))
        elif weights and made:
            self.uses.append(Use(function, names, self._parameters.issuperset(weights)))
            for own in made:  # records that were added in place, to a copy of a weight
                self._made_of.pop(own, None)
        return found
