"""Sending arrays and blocks of units to the device on which a sum is taken, without waiting for it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from accounting.units import Block


class PlacedBlock(NamedTuple):
    """A `Block`, as tensors."""

    lanes: Tensor
    units: Tensor
    mask: Tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device. A plain copy to a GPU would first wait for all the work that is queued there."""
    if device.type == "cuda" and tensor.is_cpu and not tensor.requires_grad:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def placed(block: Block, device: torch.device) -> PlacedBlock:
    """A block on the device. It travels once, as one array of the narrowest integers that hold it."""
    kept = vars(block).setdefault("placed", {})
    if device not in kept:
        kept[device] = _packed(block, device) if device.type != "cpu" else _in_place(block)
    return kept[device]


def _in_place(block: Block) -> PlacedBlock:
    return PlacedBlock(torch.from_numpy(block.lanes), torch.from_numpy(block.units), torch.from_numpy(block.mask))


def _packed(block: Block, device: torch.device) -> PlacedBlock:
    width = block.units.shape[1]
    largest = max(block.units.max(initial=0), block.lanes.max(initial=0), width)
    packed = np.empty((len(block.lanes), 2 + width), np.promote_types(np.min_scalar_type(-int(largest) - 1), np.int16))
    packed[:, 0], packed[:, 1], packed[:, 2:] = block.lanes, np.count_nonzero(block.mask, axis=1), block.units
    there = sent(torch.from_numpy(packed), device).long()
    return PlacedBlock(there[:, 0].contiguous(), there[:, 2:], torch.arange(width, device=device) < there[:, 1:2])
