"""Which device a study's jobs should run on, and in how many processes."""

from collections.abc import Sequence

import torch

from privfed.errors import InputError
from privfed.execution.local import default_workers
from privfed.experiment.cells import PlannedCell, build_network

_WORTH_A_GPU = 10**6
_LEAST_COPIES = 4
_GPU_BYTES_FOR_A_WORKER = 16 * 2**30


def gpu_bytes() -> int | None:
    """The memory of this machine's GPU, if it has one."""
    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else None


def device_for(asked: str, cells: Sequence[PlannedCell]) -> str:
    """The device that was asked for, or for "auto" the CPU where that is faster. A model that can't fit is refused."""
    cell = max(cells, key=lambda cell: cell.facts.clients)
    facts = cell.facts
    if asked == "cpu" or (asked == "auto" and facts.parameters < _WORTH_A_GPU and _is_linear_chain(cell)):
        return "cpu"
    clients = facts.clients * cell.settings.get("participation", 1)
    needed, total = 4 * _LEAST_COPIES * max(1, round(clients)) * facts.parameters, gpu_bytes()
    if total is not None and needed > total:
        raise InputError(
            f"device: a round of {round(clients):,} clients with {facts.parameters:,} weights each needs at least "
            f"{needed / 1e9:.2g} GB, and the GPU has {total / 1e9:.2g} GB. Use a smaller model, fewer clients, a lower "
            "participation, or --device cpu"
        )
    return asked


def workers_on(device: str) -> int:
    """The default number of processes. Those that share a GPU each need room on it."""
    total = None if device == "cpu" else gpu_bytes()
    return default_workers() if total is None else max(1, min(default_workers(), total // _GPU_BYTES_FOR_A_WORKER))


def _is_linear_chain(cell: PlannedCell) -> bool:
    return build_network(cell.model, cell.facts.input_shape, cell.facts.task, cell.seed).is_linear_chain
