"""A user's weights and candidate records, checked against the model. Nothing is unpickled."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from privfed.data import limits
from privfed.data.arrays import pick, read_alike
from privfed.data.formats.npz import Archive
from privfed.data.formats.stored import read_unpacked
from privfed.data.scores_file import read_candidate_table
from privfed.errors import InputError


@dataclass(frozen=True)
class CandidateRecords:
    """Records in the model's own input space. `members` say which the client trained on, if that is known."""

    x: Tensor
    y: Tensor
    members: np.ndarray | None


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or .npz file, by name."""
    if path.suffix.lower() == ".npz":
        return {name: _as_tensor(path, name, array) for name, array in Archive(path).items()}
    try:
        return safetensors.torch.load(read_unpacked(path, limits.ARRAY_BYTES))
    except SafetensorError as error:
        raise InputError(
            f"{path.name} is neither safetensors nor .npz ({error}). Pickles such as .pt are never loaded: save the "
            "weights with safetensors.torch.save_file, or with numpy.savez(path, *arrays)"
        ) from None


def in_order(tensors: dict[str, Tensor]) -> list[Tensor] | None:
    """The tensors as Flower's list, if they are named arr_0, arr_1, … as numpy.savez does."""
    numbers = {int(found[1]): name for name in tensors if (found := re.fullmatch(r"(?:arr_)?(\d+)", name))}
    return (
        [tensors[numbers[number]] for number in sorted(numbers)] if tensors and len(numbers) == len(tensors) else None
    )


def fitted(path: Path, tensors: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """The tensors by the model's names. A list follows its state dict, or its parameters if it has no buffers."""
    state, parameters = module.state_dict(), dict(module.named_parameters())
    if (listed := in_order(tensors)) is not None:
        names = list(parameters if len(listed) == len(parameters) else state)
        if len(listed) > len(names):
            raise InputError(
                f"{path.name}: array {len(names)} has no place in the model, whose last tensor is {names[-1]!r}"
            )
        tensors = dict(zip(names, listed, strict=False))
    for name in parameters:
        if name not in tensors:
            raise InputError(f"{path.name} has no tensor {name!r}, which the model needs. Check --model")
    for name, tensor in tensors.items():
        if name not in state:
            raise InputError(f"{path.name}: tensor {name!r} is not in the model. Check --model")
        if tensor.shape != state[name].shape:
            raise InputError(
                f"{path.name}: tensor {name!r} is shaped {tuple(tensor.shape)}, and the model's is "
                f"{tuple(state[name].shape)}. Check --model and the input shape"
            )
        if not tensor.double().isfinite().all():
            raise InputError(
                f"{path.name}: tensor {name!r} holds NaN or infinity. Give weights from before it diverged"
            )
    return tensors


def read_candidates(path: Path) -> CandidateRecords:
    """The candidates of an .npz file or a table, checked."""
    arrays = Archive(path) if path.suffix.lower() == ".npz" else read_candidate_table(path)
    names = [pick(path.name, arrays, "records", ("x",)), pick(path.name, arrays, "labels", ("y",))]
    names += [name for name in arrays if name.lower() == "member"][:1]
    x, y, *members = (
        _as_tensor(path, name, array) for name, array in zip(names, read_alike(path.name, arrays, names), strict=True)
    )
    if x.dim() < 2 or not x.float().isfinite().all():
        raise InputError(f"{path.name}: 'x' must hold finite records shaped as the model takes them, one for each row")
    if y.numel() != len(y) or (y.double() % 1 != 0).any() or y.double().min() < 0:
        raise InputError(f"{path.name}: 'y' must hold one class number from 0 for each record")
    if members and (members[0].numel() != len(y) or not np.isin(members[0], (0, 1)).all() or not members[0].any()):
        raise InputError(
            f"{path.name}: 'member' must be 1 for the records that the client trained on, and 0 for the rest"
        )
    return CandidateRecords(x.float(), y.long().flatten(), members[0].bool().flatten().numpy() if members else None)


def _as_tensor(path: Path, name: str, array: np.ndarray) -> Tensor:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path.name}: array {name!r} must hold numbers, not {array.dtype}")
    return torch.from_numpy(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))
