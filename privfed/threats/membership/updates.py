"""Membership attacks on weights and updates."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from attacks import membership
from privfed.engine.messages import Descent, ModelWeights
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.games.membership import Candidates, Membership
from privfed.threats.scoring.calibrations import RATIO

_OTHER_CLIENTS, _NUDGE = 7, 1e-2


class Trajectory(Attack):
    """A candidate's likelihood under the models that a participant receives, with later rounds weighing more."""

    name, game, reads, observers = "trajectory", Membership(RATIO), (ModelWeights,), ("participant",)
    view: Candidates

    def start(self) -> None:
        self._totals, self._weights = self.view.table(), self.view.table()
        self._next_rounds: dict[tuple[int, int], int] = {}

    def observe(self, heard: Heard) -> None:
        view = self.view
        for federation, sender, model in heard.rows():
            if heard.round >= self._next_rounds.get((federation, sender), 1) and len(rows := view.held_by(sender)):
                x = view.x if len(rows) == len(view.x) else view.x[rows]
                outputs = view.network.predict(model.weights[0], x).nan_to_num(0)
                self._totals[federation, rows] += heard.round * view.facts.task.likelihoods(outputs, view.y[rows])
                self._weights[federation, rows] += heard.round
                self._next_rounds[federation, sender] = heard.round + 2

    def finish(self) -> np.ndarray:
        if not self._weights.any():
            raise NotApplicableError("The participant received no model after the first round.")
        return self._totals / np.maximum(self._weights, 1).astype(float)


class _Asked:
    """The candidates of one round's clients. `places` are their clients' positions in that round."""

    def __init__(self, view: Candidates, owned: list[np.ndarray]) -> None:
        self.rows, self.places = np.concatenate(owned), np.repeat(np.arange(len(owned)), list(map(len, owned)))
        self._slots = np.concatenate([np.arange(len(own)) for own in owned])
        padded = np.full((len(owned), self._slots.max() + 1), self.rows[0])
        padded[self.places, self._slots] = self.rows
        self._x, self._network = view.x[torch.from_numpy(padded)], view.network

    def own_outputs(self, weights: Tensor) -> Tensor:
        """Of each candidate, under its own client's weights."""
        return self._network.logits(weights, self._x)[self.places, self._slots]


class _OnUpdates(Attack):
    """A weighted mean, over some of the rounds, of a score that each client's update gives its candidates."""

    reads = (Descent,)
    view: Candidates

    @abstractmethod
    def weight(self, round_number: int, clients: int) -> float:
        """That of a round in which this many clients sent an update. At 0 it is not read."""

    @abstractmethod
    def score(self, starts: Tensor, descents: Tensor, asked: _Asked) -> np.ndarray:
        """For each candidate of one federation's clients."""

    def change(self, update: Descent) -> Tensor:
        """What it reads of the updates."""
        return update.descent()

    def start(self) -> None:
        self._totals, self._weights = self.view.table(), self.view.table()

    def observe(self, heard: Heard) -> None:
        for federation, clients in zip(*np.unique(heard.federations, return_counts=True), strict=True):
            if weight := self.weight(heard.round, int(clients)):
                own = heard.where(heard.federations == federation)
                if any(map(len, owned := list(map(self.view.held_by, own.senders)))):
                    asked, update = _Asked(self.view, owned), own.payload
                    self._totals[federation, asked.rows] += weight * self.score(
                        update.start(), self.change(update), asked
                    )
                    self._weights[federation, asked.rows] += weight

    def finish(self) -> np.ndarray:
        if not self._weights.any():
            raise NotApplicableError("None of the rounds that it reads had enough updates.")
        return self._totals / np.maximum(self._weights, 1).astype(float)


class LocalModels(_OnUpdates):
    """A candidate's likelihood under its client's local models, with later rounds weighing more."""

    name, game = "local-models", Membership(RATIO)

    def weight(self, round_number: int, clients: int) -> float:
        """Many small clients give themselves away at once, so half of their rounds are enough."""
        return (round_number + 1) * (clients == self.view.facts.clients or round_number % 2 == 0)

    def score(self, starts: Tensor, descents: Tensor, asked: _Asked) -> np.ndarray:
        outputs = asked.own_outputs(starts + descents).nan_to_num(0)
        return self.view.facts.task.likelihoods(outputs, self.view.y[asked.rows])


class FedMiaLoss(_OnUpdates):
    """FedMIA I: a candidate's loss under its client's model, against a few other clients' (Zhu et al., 2025)."""

    name, game = "fedmia-loss", Membership()

    def weight(self, round_number: int, clients: int) -> float:
        """Where clients take turns, fewer rounds can be skipped."""
        return clients > 1 and round_number % (4 if clients == self.view.facts.clients else 2) == 0

    def score(self, starts: Tensor, descents: Tensor, asked: _Asked) -> np.ndarray:
        outputs, y = self._outputs(starts + descents, asked), self.view.y[asked.rows]
        return self._compared(-self.view.facts.task.losses(outputs, y.expand(len(outputs), -1)), asked, False)

    def _outputs(self, models: Tensor, asked: _Asked) -> Tensor:
        """Under each candidate's own client's model, and then under each of the first few."""
        x = self.view.x[asked.rows]
        others = (self.view.network.predict(model, x) for model in models[:_OTHER_CLIENTS])
        return torch.stack([asked.own_outputs(models), *others])

    def _compared(self, measured: Tensor, asked: _Asked, drop_outliers: bool) -> np.ndarray:
        others = np.where(np.arange(len(measured) - 1)[:, None] == asked.places, np.nan, measured[1:].numpy())
        return membership.fedmia(measured[0].numpy(), others, drop_outliers) - 0.5


class FedMiaCosine(FedMiaLoss):
    """FedMIA II: the cosine of a candidate's gradient with its client's update, found by a finite difference."""

    name = "fedmia-cosine"

    def change(self, update: Descent) -> Tensor:
        """Weight decay would turn every client's update the same way."""
        return update.without_decay()

    def score(self, starts: Tensor, descents: Tensor, asked: _Asked) -> np.ndarray:
        network, start, x, y = self.view.network, starts[0], self.view.x[asked.rows], self.view.y[asked.rows]
        before = network.predict(start, x)
        errors = network.task.loss_gradients(before[None], y[None])[0]
        parts = zip(x.split(network.limits.units), y.split(network.limits.units), strict=True)
        norms = torch.cat([network.record_gradients(start[None], a[None], b[None]).norms()[0] for a, b in parts])
        after = self._outputs(
            start + _NUDGE * torch.nn.functional.normalize(network.without_statistics(descents), dim=1), asked
        )
        return self._compared(((before - after) * errors).sum(2) / (_NUDGE * norms.clamp(min=1e-20)), asked, True)
