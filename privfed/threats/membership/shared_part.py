"""A membership attack on a model that is only a part of each client's."""

import numpy as np
import torch
from torch import Tensor

from privfed.engine.messages import PartUpdate, PartWeights
from privfed.models.networks.network import Network
from privfed.threats.attack import Attack, Heard
from privfed.threats.games.membership import Candidates, Membership
from privfed.threats.scoring.calibrations import LIRA

_MOST_FEATURES = 64


class SharedPart(Attack):
    """LiRA on how a client's updates of a shared part move a candidate's features, summed over the rounds.

    The part's own logits mean little, since its head was trained on other features. A participant, who hears the
    server's weights, takes the candidate's features under the last of them.
    """

    name, game, reads = "shared-part", Membership(LIRA), (PartUpdate, PartWeights)
    observers = ("server", "participant")
    view: Candidates

    def start(self) -> None:
        self._totals: dict[tuple[int, int], Tensor] = {}
        self._last: dict[tuple[int, int], PartWeights] = {}

    def observe(self, heard: Heard) -> None:
        for federation, sender, sent in heard.rows():
            if isinstance(sent, PartWeights):
                self._last[federation, sender] = sent.mapped(Tensor.clone)
            elif len(rows := self.view.held_by(sender)):
                before, after = _features(sent.network, torch.cat([sent.base, sent.base + sent.delta]), self._x(rows))
                self._totals[federation, sender] = self._totals.get((federation, sender), 0) + after - before

    def finish(self) -> Tensor:
        view = self.view
        for key, sent in self._last.items():
            if len(rows := view.held_by(key[1])):
                self._totals[key] = _features(sent.network, sent.weights, self._x(rows))[0]
        width = next((own.shape[1] for own in self._totals.values()), 1)
        table = torch.zeros(view.federations, len(view.y), width)
        for (federation, sender), signals in self._totals.items():
            table[federation, view.held_by(sender)] = signals.float()
        return table

    def _x(self, rows: np.ndarray) -> Tensor:
        return self.view.x[torch.from_numpy(rows)]


@torch.no_grad()
def _features(network: Network, weights: Tensor, x: Tensor) -> Tensor:
    """[models, records, features]."""
    parts = (part.expand(len(weights), *part.shape) for part in x.split(network.limits.units))
    return torch.cat([network.forward(weights, part).features[..., :_MOST_FEATURES] for part in parts], 1)
