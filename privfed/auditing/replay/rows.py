"""A private data set for an audit, described by how each row is made from a real one."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """A private data set for an audit, made from real rows.

    Row i has id ids[i], belongs to client owners[i], and is scales[i] × the real row donors[i] + offsets[i].
    """

    ids: np.ndarray
    owners: np.ndarray
    donors: np.ndarray
    labels: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, owners: np.ndarray, donors: np.ndarray, labels: np.ndarray) -> "Rows":
        return cls(ids, owners, donors, labels, np.ones(len(ids), np.float32), np.zeros(len(ids), np.float32))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Rows":
        return Rows(*(column[chosen] for column in self._columns))

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    def edited(self, chosen: np.ndarray | slice, **values: Any) -> "Rows":
        """A copy in which the chosen rows have these values."""
        columns = {name: getattr(self, name).copy() for name in values}
        for name, value in values.items():
            columns[name][chosen] = value
        return replace(self, **columns)

    def of_clients(self, clients: np.ndarray, invert: bool = False) -> "Rows":
        return self[np.isin(self.owners, clients, invert=invert)]

    @property
    def places(self) -> np.ndarray:
        """Each row's place among its client's, from 0."""
        order = np.argsort(self.owners, kind="stable")
        places = np.empty(len(self), np.int64)
        places[order] = np.arange(len(self)) - np.searchsorted(self.owners[order], self.owners[order])
        return places

    def sizes(self, clients: int) -> np.ndarray:
        return np.bincount(self.owners, minlength=clients)

    def features(self, real: Tensor) -> Tensor:
        shape = (-1, *[1] * (real.dim() - 1))
        scales, offsets = torch.from_numpy(self.scales).view(shape), torch.from_numpy(self.offsets).view(shape)
        return real[self.donors].mul_(scales).add_(offsets)

    def differing(self, other: "Rows") -> "Rows":
        """The rows of either that the other does not hold in just the same form."""
        _, ours, theirs = np.intersect1d(self.ids, other.ids, return_indices=True)
        pairs = zip(self[ours]._columns, other[theirs]._columns, strict=True)
        same = self.ids[ours][np.all([mine == yours for mine, yours in pairs], axis=0)]
        both = self + other
        return both[~np.isin(both.ids, same)]

    @property
    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]
