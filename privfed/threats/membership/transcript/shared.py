"""Readers of synthetic sets, logits, class vectors and prompts."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks import membership
from privfed.engine.channel import SERVER, Kind, Messages
from privfed.threats.membership.transcript.reader import Reader, by_class

_MOST_COORDINATES, _DRAWS = 127, 16


class _SetReader(Reader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._heard: set[tuple[str, int, int, int]] = set()

    def is_first(self, messages: Messages, federation: int, sender: int) -> bool:
        """Later messages of one name and round are gossip, which only mixes the first ones."""
        key = (messages.name, messages.round, federation, sender)
        is_new = key not in self._heard
        self._heard.add(key)
        return is_new

    def holds_records(self, messages: Messages) -> bool:
        return messages.payload.shape[2:] == self.facts.input_shape and messages.payload.numel() > 0


class NearestRecord(_SetReader):
    """Minus the log distance from a candidate to the nearest record that its client ever sent."""

    attacks, kinds = ("synthetic-set",), (Kind.SYNTHETIC_SET, Kind.RECORDS)

    def hear(self, messages: Messages) -> None:
        for federation, sender, sent in self.news(messages) if self.holds_records(messages) else ():
            if self.is_first(messages, federation, sender) and len(rows := self.candidates.of(sender)):
                nearest = torch.cdist(self.candidates.x[rows].flatten(1), sent.flatten(1)).amin(1).numpy()
                table = self.table("synthetic-set", -np.inf)
                table[federation, rows] = np.maximum(table[federation, rows], -np.log(nearest + 0.01))

    def finish(self) -> dict[str, np.ndarray]:
        """Where a client sent nothing, its candidates get the lowest score."""
        return {
            name: np.maximum(table, table[np.isfinite(table)].min(initial=0)) for name, table in self.signals.items()
        }


class AnchorLogits(_SetReader):
    """A candidate's margin under a student of its client's last logits. The anchors are the mean of the sets."""

    attacks, kinds = ("logits",), (Kind.SYNTHETIC_SET, Kind.STATISTICS, Kind.LOGITS)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counts: dict[tuple[int, int], Tensor] = {}
        self._sums: dict[int, list[Tensor]] = {}
        self._logits: dict[int, dict[int, Tensor]] = defaultdict(dict)

    def hear(self, messages: Messages) -> None:
        classes = self.facts.classes
        if messages.kind == Kind.SYNTHETIC_SET and (messages.audience is not None or messages.senders[0] == SERVER):
            for federation, sender, sent in zip(messages.federations, messages.senders, messages.payload, strict=True):
                if (
                    self.holds_records(messages)
                    and len(sent) % classes == 0
                    and self.is_first(messages, federation, sender)
                ):
                    counts = self._counts.get((federation, sender), torch.ones(classes)) + 1e-6
                    weights = counts.repeat_interleave(len(sent) // classes)[:, None]
                    total, weight = self._sums.get(federation, (0, 0))
                    self._sums[federation] = [total + weights * sent.flatten(1).nan_to_num(0), weight + weights]
        elif messages.kind == Kind.LOGITS or (
            messages.audience is not None and messages.payload.shape[1:] == (classes,)
        ):
            for federation, sender, sent in self.news(messages):
                if not self.is_first(messages, federation, sender):
                    continue
                if messages.kind == Kind.LOGITS:
                    self._logits[federation][sender] = sent
                else:
                    self._counts[federation, sender] = sent.clamp(min=0)

    def finish(self) -> dict[str, np.ndarray]:
        for federation, (total, weight) in self._sums.items():
            for sender, logits in self._logits[federation].items():
                if logits.shape == (len(total), self.facts.classes) and len(rows := self.candidates.of(sender)):
                    taught = membership.student_logits(total / weight, logits, self.candidates.x[rows].flatten(1))
                    self.table("logits")[federation, rows] = membership.logit_margin(taught, self.candidates.y[rows])
        return self.signals


class ClassRows(Reader):
    """The rows of a candidate's class that its client sent, summed over the rounds, and how many there were."""

    attacks, kinds = ("class-vectors", "embeddings"), (Kind.CLASS_VECTORS, Kind.EMBEDDINGS)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._totals: dict[str, Tensor] = {}

    def hear(self, messages: Messages) -> None:
        rows = np.flatnonzero((messages.senders != SERVER) | (self.observer.name != "server"))
        payload, classes = messages.payload[rows].nan_to_num(0, 0, 0), self.facts.classes
        if not payload.numel() or (found := by_class(payload[0], messages.is_keyed, classes)) is None:
            return
        labels = payload[..., -1].long().clamp(0, classes - 1) if messages.is_keyed else found[1]
        values = torch.nn.functional.pad(payload[..., : found[0].shape[1]][..., -_MOST_COORDINATES:], (0, 1), value=1)
        name = self.attacks[self.kinds.index(messages.kind)]
        # The server's own row is the last, where SERVER = −1 points.
        if name not in self._totals:
            self._totals[name] = torch.zeros(self.federations, self.facts.clients + 1, classes, values.shape[2])
        totals = self._totals[name]
        if totals.shape[3] == values.shape[2]:
            where = (torch.from_numpy(part[rows])[:, None] for part in (messages.federations, messages.senders))
            totals.index_put_((*where, labels), values, accumulate=True)

    def finish(self) -> dict[str, np.ndarray]:
        owners, y = self.candidates.owners, self.candidates.y
        return {name: (totals[:, owners, y] + totals[:, SERVER, y]).numpy() for name, totals in self._totals.items()}


class PromptLoss(Reader):
    """How much the best prompt of its class lowers a candidate's denoising loss below the null prompt's."""

    attacks, kinds = ("prompt-loss",), (Kind.EMBEDDINGS,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._sent: list[tuple[int, int, Tensor, Tensor]] = []

    def hear(self, messages: Messages) -> None:
        for federation, sender, sent in self.news(messages):
            if found := by_class(sent, messages.is_keyed, self.facts.classes):
                self._sent.append((federation, sender, *found))

    def finish(self) -> dict[str, np.ndarray]:
        model = self.candidates.recipe.algorithm.prompt_model(self.candidates.records) if self._sent else None
        if model is None or self._sent[0][2].shape[1] < len(model.start):
            return {}
        latents = torch.cat([model.encode(part) for part in self.candidates.x.split(model.rows_at_once)])
        null = model.steady_losses(latents, model.start.expand(len(latents), -1), _DRAWS)
        for federation in range(self.federations):
            asked, prompts = [torch.zeros(0, dtype=torch.long)], [model.start[None][:0]]
            for _, sender, rows, labels in (sent for sent in self._sent if sent[0] == federation):
                own = torch.from_numpy(self.candidates.of(sender))
                candidate, row = (self.candidates.y[own, None] == labels).nonzero().T
                asked.append(own[candidate])
                prompts.append(rows[row, : len(model.start)])
            index = torch.cat(asked)
            gains = null[index] - model.steady_losses(latents[index], torch.cat(prompts), _DRAWS)
            self.table("prompt-loss")[federation] = torch.full_like(null, -1.0).scatter_reduce_(0, index, gains, "amax")
        return self.signals
