"""A few of the synthetic records that a run sends, for the report."""

import numpy as np
from torch import Tensor

from privfed.data.dataset import Dataset
from privfed.engine.channel import Kind, Messages, Observer, ObserverName, Subscription
from privfed.experiment.cells import PlannedCell
from privfed.experiment.display import displayed
from reports.results import Synthetic

_SHOWN = 10


class SharedRecords:
    """Keeps the last set that a client sent, or at client level the last one released, if there is one."""

    def __init__(self, cell: PlannedCell) -> None:
        self._cell = cell
        self._seen: dict[ObserverName, Tensor] = {}

    @property
    def subscriptions(self) -> list[Subscription]:
        return [(Observer("server", kinds=(Kind.SYNTHETIC_SET,)), self._keep)]

    def shown(self, dataset: Dataset, show_records: bool) -> Synthetic | None:
        """They are hidden as raw records are: they can be edited copies, and the run's seed gives away their noise."""
        observer: ObserverName = "participant" if "participant" in self._seen else "server"
        if observer not in self._seen:
            return None
        records, covered = self._seen[observer].nan_to_num().numpy(), self._cell.covers(observer)
        count = min(_SHOWN, len(records))
        chosen = records[np.arange(count) * len(records) // count]
        return Synthetic(
            observer=observer,
            covered=covered,
            records=len(records),
            samples=displayed(dataset, chosen) if show_records else None,
        )

    def _keep(self, messages: Messages) -> None:
        is_first_of_gossip = messages.audience is None or "server" not in self._seen
        if (
            is_first_of_gossip
            and messages.payload.shape[2:] == self._cell.facts.input_shape
            and messages.payload.numel()
        ):
            self._seen["server" if messages.senders[0] >= 0 else "participant"] = messages.payload[0].clone()
