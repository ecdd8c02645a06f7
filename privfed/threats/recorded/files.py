"""A user's weights and candidate records, checked against the model. Nothing is unpickled."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from privfed.data import limits
from privfed.data.arrays import pick, read_alike
from privfed.data.formats.npz import Archive, PickledArrayError
from privfed.data.formats.stored import read_unpacked
from privfed.data.scores_file import read_candidate_table
from privfed.errors import InputError
from privfed.threats.recorded.pickles import refusal


@dataclass(frozen=True)
class CandidateRecords:
    """Records in the model's own input space. `members` say which the client trained on, if that is known."""

    x: Tensor
    y: Tensor
    members: np.ndarray | None

    @cached_property
    def copies(self) -> np.ndarray:
        """Which are listed as non-members, and are the same record as a member."""
        if self.members is None:
            return np.zeros(len(self.y), bool)
        rows = np.column_stack([self.x.flatten(1).numpy(), self.y.numpy()]) + 0.0
        inside = {row.tobytes() for row in rows[self.members]}
        return np.array([row.tobytes() in inside for row in rows]) & ~self.members


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or .npz file, by name."""
    if path.suffix.lower() == ".npz":
        if not (archive := Archive(path)):
            raise refusal(path, "it holds no arrays")
        try:
            return {name: _as_tensor(path, name, array) for name, array in archive.items()}
        except PickledArrayError:
            raise refusal(path, "it holds Python objects", is_numpy=True) from None
    try:
        return safetensors.torch.load(read_unpacked(path, limits.ARRAY_BYTES))
    except SafetensorError as error:
        raise refusal(path, str(error)) from None


def read_candidates(path: Path, encoding: str | None = None, sheet: str | None = None) -> CandidateRecords:
    """The candidates of an .npz file or a table, checked."""
    arrays = Archive(path) if path.suffix.lower() == ".npz" else read_candidate_table(path, encoding, sheet)
    names = [pick(path.name, arrays, "records", ("x",)), pick(path.name, arrays, "labels", ("y",))]
    names += [name for name in arrays if name.lower() == "member"][:1]
    x, y, *members = (
        _as_tensor(path, name, array) for name, array in zip(names, read_alike(path.name, arrays, names), strict=True)
    )
    if x.dim() < 2 or not x.numel() or not x.float().isfinite().all():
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
