"""A few of the synthetic records that a run sends, for the report."""

import numpy as np
from torch import Tensor

from privfed.data.dataset import Dataset
from privfed.engine.channel import Messages, Observer, ObserverName, Subscription
from privfed.engine.messages import SyntheticSet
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
        return [(Observer("server", reads=(SyntheticSet,)), self._keep)]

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
        records = messages.payload.values[0]
        if records.numel():
            self._seen["server" if messages.senders[0] >= 0 else "participant"] = records.clone()
