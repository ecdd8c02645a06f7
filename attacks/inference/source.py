"""Source inference: which client holds a record (Hu et al., 2021)."""

import numpy as np


class SourceEvidence:
    """The losses of some records under each client's local models, gathered over the rounds.

    Losses fall as training goes on, so each is taken against the round's shared model. Otherwise, where clients take
    turns, the latest would be named for every record.

    >>> evidence = SourceEvidence(clients=3, records=2)
    >>> evidence.add(np.array([0, 2]), np.array([[0.9, 0.2], [0.4, 0.8]]), shared=np.array([1.0, 1.0]))
    >>> evidence.holders().tolist()
    [2, 0]
    """

    def __init__(self, clients: int, records: int) -> None:
        self._totals, self._rounds = np.zeros((clients, records)), np.zeros((clients, 1))

    @property
    def clients_heard(self) -> int:
        """How many clients have sent at least one update."""
        return int(np.count_nonzero(self._rounds))

    def add(self, senders: np.ndarray, losses: np.ndarray, shared: np.ndarray) -> None:
        """Take in one round's `losses` [senders, records], and those under the model that they began from."""
        np.add.at(self._totals, senders, losses - shared)
        np.add.at(self._rounds, senders, 1)

    def holders(self) -> np.ndarray:
        """For each record, the client whose models lowered its loss most on average."""
        means = self._totals / self._rounds.clip(min=1)
        return np.where((self._rounds > 0) & ~np.isnan(means), means, np.inf).argmin(0)
