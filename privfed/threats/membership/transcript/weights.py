"""Readers of weights and updates."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks import membership
from privfed.engine.channel import SERVER, Kind, Messages
from privfed.engine.simulation import predict
from privfed.models.networks.network import Network, cross_entropy
from privfed.threats.membership.transcript.reader import Reader

_OTHER_CLIENTS, _ROUNDS_BETWEEN, _NUDGE = 7, 4, 1e-2


class Trajectory(Reader):
    """A participant's view: each candidate's probability under the global models, with later rounds weighing more."""

    attacks, kinds = ("trajectory",), (Kind.WEIGHTS,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._models, self._next_round = np.zeros(self.federations), np.ones(self.federations)

    def hear(self, messages: Messages) -> None:
        for federation, sender, weights in self.news(messages):
            if (
                sender == SERVER
                and weights.shape == (self.network.size,)
                and messages.round >= self._next_round[federation]
            ):
                logits = predict(self.network, weights, self.candidates.x).nan_to_num(0)
                self.table("trajectory")[federation] += messages.round * membership.label_probability(
                    logits, self.candidates.y
                )
                self._models[federation] += messages.round
                self._next_round[federation] = messages.round + _ROUNDS_BETWEEN // 2

    def finish(self) -> dict[str, np.ndarray]:
        return {name: total / np.maximum(self._models, 1)[:, None] for name, total in self.signals.items()}


class _UpdateReader(Reader):
    """The server's view of some of the rounds: the weights that it sent, and the updates that came back."""

    kinds = (Kind.WEIGHTS, Kind.UPDATE)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._starts: dict[int, Tensor] = {}
        self._rounds = np.zeros((self.federations, len(self.candidates.y)))

    @abstractmethod
    def weight(self, round_number: int, clients: int) -> float:
        """Of a round in the mean. At 0 it is not read."""

    @abstractmethod
    def score(self, start: Tensor, updates: Tensor, asked: "_Asked") -> dict[str, np.ndarray]: ...

    def hear(self, messages: Messages) -> None:
        for federation in (
            np.unique(messages.federations).tolist() if messages.payload.shape[1:] == (self.network.size,) else ()
        ):
            rows = np.flatnonzero(messages.federations == federation)
            if not (weight := self.weight(messages.round, len(rows))):
                continue
            if messages.kind == Kind.WEIGHTS and messages.senders[0] == SERVER:
                self._starts[federation] = messages.payload[rows[0]].clone()
                continue
            start, owned = self._starts.pop(federation, None), list(map(self.candidates.of, messages.senders[rows]))
            if start is not None and any(map(len, owned)):
                asked, sent = _Asked(self.candidates.x, owned), messages.payload[rows].nan_to_num(0, 0, 0)
                scores = self.score(start, sent - start if messages.kind == Kind.WEIGHTS else sent, asked)
                for name, values in scores.items():
                    self.table(name)[federation, asked.rows] += weight * values
                self._rounds[federation, asked.rows] += weight

    def finish(self) -> dict[str, np.ndarray]:
        return {name: total / np.maximum(self._rounds, 1) for name, total in self.signals.items()}


class _Asked:
    """The candidates of one round's clients. `places` are their clients' positions in that round."""

    def __init__(self, x: Tensor, owned: list[np.ndarray]) -> None:
        self.rows, self.places = np.concatenate(owned), np.repeat(np.arange(len(owned)), list(map(len, owned)))
        self._slots = np.concatenate([np.arange(len(own)) for own in owned])
        padded = np.full((len(owned), self._slots.max() + 1), self.rows[0])
        padded[self.places, self._slots] = self.rows
        self._x = x[torch.from_numpy(padded)]

    def own_logits(self, network: Network, weights: Tensor) -> Tensor:
        """Of each candidate, under its own client's weights."""
        return network.logits(weights, self._x)[self.places, self._slots]


class LocalModels(_UpdateReader):
    """A candidate's probability under its client's local models, with later rounds weighing more."""

    attacks = ("local-models",)

    def weight(self, round_number: int, clients: int) -> float:
        """Many small clients give themselves away at once, so half of their rounds are enough."""
        return (round_number + 1) * (clients == self.facts.clients or round_number % 2 == 0)

    def score(self, start: Tensor, updates: Tensor, asked: _Asked) -> dict[str, np.ndarray]:
        logits = asked.own_logits(self.network, start + updates).nan_to_num(0)
        return {"local-models": membership.label_probability(logits, self.candidates.y[asked.rows])}


class Updates(_UpdateReader):
    """FedMIA I and II, which compare a client's update with a few others of its round."""

    attacks = ("fedmia-loss", "fedmia-cosine")

    def weight(self, round_number: int, clients: int) -> float:
        """Where clients take turns, fewer rounds can be skipped."""
        return clients > 1 and round_number % (_ROUNDS_BETWEEN if clients == self.facts.clients else 2) == 0

    def score(self, start: Tensor, updates: Tensor, asked: _Asked) -> dict[str, np.ndarray]:
        rows, places, scores = asked.rows, asked.places, {}
        x, y, compared = self.candidates.x[rows], self.candidates.y[rows], min(len(updates), _OTHER_CLIENTS)
        before, limit = predict(self.network, start, x), self.network.limits.units
        errors = before.softmax(1) - torch.nn.functional.one_hot(y, self.facts.classes)
        parts = zip(x.split(limit), y.split(limit), strict=True)
        norms = torch.cat([self.network.record_gradients(start[None], a[None], b[None]).norms()[0] for a, b in parts])
        nudges = _NUDGE * torch.nn.functional.normalize(updates, dim=1)
        for name, shifts in zip(self.attacks, (updates, nudges), strict=True):
            own = asked.own_logits(self.network, start + shifts)
            logits = torch.stack([own, *(predict(self.network, start + shift, x) for shift in shifts[:compared])])
            if shifts is updates:
                measured = -cross_entropy(logits, y.expand(len(logits), -1)).numpy()
            else:
                measured = (((before - logits) * errors).sum(2) / (_NUDGE * norms.clamp(min=1e-20))).numpy()
            others = np.where(np.arange(compared)[:, None] == places, np.nan, measured[1:])
            scores[name] = membership.fedmia(measured[0], others, shifts is nudges) - 0.5
        return scores
