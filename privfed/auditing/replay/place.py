"""The device on which a method's audit runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from privfed.devices import Device, computing_on
from privfed.experiment.cells import PlannedCell
from privfed.user_code import is_reference


def is_built_in(cell: PlannedCell) -> bool:
    """Whether both its method and its models are. Other code may draw on a GPU's generator, which no replay follows."""
    return not (is_reference(cell.method) or cell.own_models)


@contextmanager
def replaying_on(device: Device | None) -> Iterator[None]:
    """`computing_on`, with kernels that add in a fixed order, since replays must agree to the bit."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    with computing_on(device), warnings.catch_warnings():
        if device is None:
            yield
            return
        # A kernel that has no such form shows when the audit compares two runs on the same data.
        warnings.filterwarnings("ignore", ".*deterministic")
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(before[0], warn_only=before[1])
