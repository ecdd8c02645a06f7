"""How many records and lanes a network takes in one block."""

import copy
import math

import torch
from torch import Tensor, nn

from accounting.mechanisms.sampling import BlockLimits
from privfed.devices import values_that_fit
from privfed.models.adapted import Adapted
from privfed.models.building import seeded_torch

_VALUES_IN_CACHE = 2**23
_VALUES_IN_MEMORY = 2**28
_FEWEST_RECORDS = 32  # with fewer, reading the weights takes most of the time
_MOST_RECORDS = 128
_TRIAL_RECORDS = 2
_LARGE_RECORD = 2**18
COPIES = 4  # of an activation: itself, its gradient, and a convolution's patches
_SHARE_OF_DEVICE = 4  # the rest is for the stack's own weights, noise and messages
_LARGEST_INDEX = 2**31 - 1  # beyond it, a GPU's convolutions are slow or refuse


def block_limits(size: int, activations: int | None, device: torch.device) -> BlockLimits:
    """For `size` weights, and the number of values that the layers give for a record, which by default is `size`."""
    activations = activations or size
    for_a_record = size + COPIES * activations
    if device.type != "cpu":
        return device_limits(size, for_a_record, device)
    records = min(
        max(_VALUES_IN_CACHE // activations, _FEWEST_RECORDS), _MOST_RECORDS, _VALUES_IN_MEMORY // for_a_record
    )
    return BlockLimits(max(1, records), max(1, _VALUES_IN_CACHE // (_FEWEST_RECORDS * size)))


def device_limits(for_a_lane: int, for_a_record: int, device: torch.device) -> BlockLimits:
    """From a device's free memory, and the number of values that a lane and a record take."""
    room = min(values_that_fit(device) // _SHARE_OF_DEVICE, _LARGEST_INDEX)
    # cuDNN plans each convolution again for each new number of records.
    return BlockLimits(max(1, room // for_a_record), max(1, room // (COPIES * for_a_lane)), width_multiple=8)


def activations_of(module: nn.Module, input_shape: tuple[int, ...]) -> int:
    """The number of values that the module's innermost layers give for a record."""
    # Shapes alone take no memory, but load slowly, and a user's code may need values.
    place = "meta" if math.prod(input_shape) > _LARGE_RECORD and not isinstance(module, Adapted) else "cpu"
    module = copy.deepcopy(module).to(place).eval()
    records = torch.zeros(_TRIAL_RECORDS, *input_shape, device=place)
    sizes = [records.numel()]

    def count(layer: nn.Module, _: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple) else output
        if isinstance(first, Tensor):
            sizes.append(first.numel() + _kept_inside(layer, first.numel()))

    for layer in module.modules():
        if not any(layer.children()) or isinstance(layer, nn.MultiheadAttention):
            layer.register_forward_hook(count)
    with torch.no_grad(), seeded_torch(0):
        module(records)
    return sum(sizes) // _TRIAL_RECORDS


def _kept_inside(layer: nn.Module, outputs: int) -> int:
    """Gates, projections and scores, which never leave their layers."""
    if isinstance(layer, nn.RNNBase):
        return 12 * layer.num_layers * outputs
    if isinstance(layer, nn.MultiheadAttention):
        positions = outputs // (_TRIAL_RECORDS * layer.embed_dim)
        return 5 * outputs + 2 * _TRIAL_RECORDS * layer.num_heads * positions**2
    return 0
