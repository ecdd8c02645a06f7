"""Members of a federation and a cohort that show lanes and rows, which methods no longer need."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.sampling import UnitLists
from accounting.mechanisms.stack import MechanismStack
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Intervention, Records
from privfed.engine.messages import ByClass, Payload
from privfed.engine.released.kinds import Kind, payload_for
from privfed.engine.stack import Lanes, Stack
from privfed.models.networks.network import Network


class EarlierFederation:
    """The part of `Federation` that is kept for methods of earlier versions."""

    facts: PublicFacts
    _stack: Stack

    @property
    def records(self) -> Records:
        """The whole data set, of all splits."""
        self._stack.note_read("federation.records")
        return self._stack.records

    @records.setter
    def records(self, records: Records) -> None:
        self._stack.records = records

    @property
    def rows(self) -> UnitLists:
        """The ids of each lane's records."""
        self._stack.note_read("federation.rows")
        return self._stack.rows

    @rows.setter
    def rows(self, rows: UnitLists) -> None:
        self._stack.rows = rows

    @property
    def probe(self) -> Intervention:
        """The changes that an audit or attack makes to this run."""
        return self._stack.intervention

    @probe.setter
    def probe(self, intervention: Intervention) -> None:
        self._stack.intervention = intervention

    @property
    def mechanism_type(self) -> type[MechanismStack]:
        """The class of the parties' mechanisms. A planted fault replaces it."""
        return self._stack.mechanism_type

    @mechanism_type.setter
    def mechanism_type(self, kind: type[MechanismStack]) -> None:
        self._stack.mechanism_type = kind

    def client_state(self, initial: Tensor) -> Tensor:
        """The tensor behind `per_client(initial)`. Index it with `cohort.lanes`."""
        return initial.repeat_interleave(self.facts.clients, dim=0)

    def inputs(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The inputs and targets of these rows of the data set."""
        self._stack.note_read("federation.inputs")
        return self._stack.inputs(rows)

    def mechanisms(self, lanes: np.ndarray) -> MechanismStack:
        """The record-level mechanisms of these lanes."""
        return self.facts.privacy.mechanisms(Lanes(self._stack, lanes))

    def plain_batches(self, lanes: np.ndarray, rows: UnitLists, rates: np.ndarray) -> UnitLists:
        """Poisson batches that no ledger hears of."""
        return self._stack.plain_batches(lanes, rows, rates)

    def plain_coins(self, lanes: np.ndarray, rows: UnitLists) -> np.ndarray:
        """A fresh secret word for each of these rows."""
        return self._stack.plain_coins(lanes, rows)

    def fixed_coins(self, lanes: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """A secret uniform number for each id, the same for the whole run. `Cohort.own_coins` needs no lanes."""
        return self._stack.fixed_coins(lanes, ids)


class EarlierCohort(ABC):
    """The part of `Cohort` that is kept for methods of earlier versions."""

    _facts: PublicFacts
    _lanes: Lanes
    _network: Network

    @property
    def lanes(self) -> Tensor:
        """Each client's row in `Federation.client_state`."""
        return self._lanes.stack.tensor(self._lanes.numbers)

    @property
    def federations(self) -> np.ndarray:
        """Each client's federation, as a place in the stack."""
        return self._lanes.federations

    @property
    def sizes(self) -> np.ndarray:
        """`nominal_sizes`, as an array."""
        return self._lanes.sizes

    def upload_rows(self, name: str, kind: Kind, values: Tensor, held: Tensor) -> None:
        """`upload_held` for [clients, rows, size] in class order."""
        labels = ByClass(values).classes(self._facts.classes).to(values.dtype)
        payload = payload_for(kind, torch.cat([values, labels[..., None]], 2), self._facts, 0, is_keyed=True)
        self.upload_held(name, payload, held)

    @abstractmethod
    def upload_held(self, name: str, payload: Payload, held: Tensor) -> None: ...
