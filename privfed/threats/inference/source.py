"""Telling which client holds a record, from the clients' separate updates."""

import numpy as np
import torch
from torch import Tensor

from attacks import inference
from privfed.engine.messages import Descent
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.games.hidden_values import Asked, Holder
from privfed.threats.guesses import GuessedValues


class SourceInference(Attack):
    """A record's client, as the one whose local models have the least loss on it over the rounds (Hu et al., 2021)."""

    name, game, reads, by_default = "source", Holder(), (Descent,), False
    view: Asked

    def start(self) -> None:
        self._evidence = inference.SourceEvidence(self.view.facts.clients, len(self.view.y))

    def observe(self, heard: Heard) -> None:
        starts = heard.payload.start()
        losses = np.stack([self._losses(model) for model in starts + heard.payload.descent()])
        self._evidence.add(heard.senders, losses, self._losses(starts.mean(0)))

    def finish(self) -> GuessedValues:
        if self._evidence.clients_heard < 2:
            raise NotApplicableError("Fewer than two clients sent an update, so there are none to tell apart.")
        return GuessedValues(self._evidence.holders(), note=f"one of {self.view.facts.clients:,} clients")

    def _losses(self, weights: Tensor) -> np.ndarray:
        outputs = self.view.network.predict(weights, self.view.x).nan_to_num(0).to(torch.float64)
        return self.view.facts.task.losses(outputs[None], self.view.y[None])[0].numpy()
