"""Readers of weights and updates."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks import membership
from privfed.engine.channel import SERVER, Kind, Messages
from privfed.engine.network import Network, cross_entropy
from privfed.engine.simulation import predict
from privfed.study.transcript.reader import Reader

_OTHER_CLIENTS, _ROUNDS_BETWEEN, _NUDGE = 7, 4, 1e-2


class Trajectory(Reader):
    """A participant's view: each candidate's margin, as a mean over the global models that it was sent."""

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
                self.table("trajectory")[federation] += membership.logit_margin(logits, self.candidates.y)
                self._models[federation] += 1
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
    def score(self, federation: int, start: Tensor, updates: Tensor, asked: "_Asked") -> None: ...

    def hear(self, messages: Messages) -> None:
        for federation in (
            np.unique(messages.federations).tolist() if messages.payload.shape[1:] == (self.network.size,) else ()
        ):
            rows = np.flatnonzero(messages.federations == federation)
            # Where clients take turns, few of a client's rounds could be skipped.
            if messages.round % (_ROUNDS_BETWEEN if len(rows) == self.facts.clients else 2):
                continue
            if messages.kind == Kind.WEIGHTS and messages.senders[0] == SERVER:
                self._starts[federation] = messages.payload[rows[0]].clone()
                continue
            start, owned = self._starts.pop(federation, None), list(map(self.candidates.of, messages.senders[rows]))
            if start is not None and any(map(len, owned)):
                asked, sent = _Asked(self.candidates.x, owned), messages.payload[rows].nan_to_num(0, 0, 0)
                self.score(federation, start, sent - start if messages.kind == Kind.WEIGHTS else sent, asked)
                self._rounds[federation, asked.rows] += 1

    def finish(self) -> dict[str, np.ndarray]:
        return {name: (total.T / np.maximum(self._rounds, 1).T).T for name, total in self.signals.items()}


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
    """A candidate's margin under its client's local model, and how much the client's steps raised it."""

    attacks = ("update-lira",)

    def score(self, federation: int, start: Tensor, updates: Tensor, asked: _Asked) -> None:
        logits = (
            asked.own_logits(self.network, start + updates),
            predict(self.network, start, self.candidates.x[asked.rows]),
        )
        after, before = membership.logit_margin(torch.stack(logits).nan_to_num(0), self.candidates.y[asked.rows])
        self.table("update-lira", 0, 2)[federation, asked.rows] += np.c_[after, after - before]


class Updates(_UpdateReader):
    """FedMIA I and II, which compare a client's update with a few others of its round."""

    attacks = ("fedmia-loss", "fedmia-cosine")

    def score(self, federation: int, start: Tensor, updates: Tensor, asked: _Asked) -> None:
        rows, places = asked.rows, asked.places
        if len(updates) < 2:
            return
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
            self.table(name)[federation, rows] += membership.fedmia(measured[0], others, shifts is nudges) - 0.5
