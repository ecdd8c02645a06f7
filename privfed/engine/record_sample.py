"""A cohort's sampled records, which can be read only on their way into a noisy sum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.clipping import Contributed, Contributions, Vectors
from accounting.mechanisms.sampling import Block
from accounting.mechanisms.stack import StackedSample
from privfed.models.networks.network import Network

if TYPE_CHECKING:
    from privfed.engine.federation import Federation


@dataclass(frozen=True)
class Batch:
    """Part of a sample. `clients` are positions in the cohort; `x` and `y` are [clients, records, …], with padding."""

    clients: Tensor
    x: Tensor
    y: Tensor
    mask: Tensor
    ids: np.ndarray

    @classmethod
    def of(cls, federation: "Federation", block: Block) -> "Batch":
        return cls(
            torch.from_numpy(block.lanes), *federation.inputs(block.units), torch.from_numpy(block.mask), block.units
        )


Contribute = Callable[[Batch], Tensor | Contributions | Contributed]


class RecordSample:
    def __init__(self, federation: "Federation", sample: StackedSample) -> None:
        self._federation = federation
        self._sample = sample

    def noisy_sum(
        self,
        name: str,
        contribute: Contribute,
        *,
        clip: float,
        size: int,
        by_class: bool = False,
        slots: int = 1,
        network: Network | None = None,
    ) -> Tensor:
        """Σ clip_C(vector) + N(0, z²C²I) for each client: [clients, size], or `by_class` [clients, classes, size].

        `contribute` gives each record's vector, [clients, records, size]. It may read that record and earlier
        releases, and no other record. `network` is the one that it runs, if that is not the study's.
        A `Contributed` adds weights that apply after clipping, or the records' groups among classes × `slots`.
        """
        lanes, classes = len(self._sample.units.counts), self._federation.facts.classes * slots
        out = self._federation.records.x.new_empty(lanes, size * (classes if by_class else 1))
        self.sum_into(out, name, contribute, clip, classes if by_class else None, network)
        return out.view(lanes, classes, size) if by_class else out

    def sum_into(
        self,
        out: Tensor,
        name: str,
        contribute: Contribute,
        clip: float,
        classes: int | None = None,
        network: Network | None = None,
    ) -> None:
        def contributed(block: Block) -> Contributed:
            batch = Batch.of(self._federation, block)
            found = contribute(batch)
            if isinstance(found, Tensor):
                found = Vectors(found.flatten(2), 1 if self._sample.noise_of(name) == "laplace" else 2)
            found = found if isinstance(found, Contributed) else Contributed(found)
            return found if classes is None or found.groups is not None else replace(found, groups=batch.y)

        limits = (network or self._federation.network).limits
        self._sample.release(name, contributed, clip=clip, out=out, group_count=classes, limits=limits)
