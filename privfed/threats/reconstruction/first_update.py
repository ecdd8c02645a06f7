"""What the attacks on a victim's first update share, and the two that need no search."""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from attacks import inversion
from privfed.engine.facts import PublicFacts
from privfed.engine.messages import Descent, PartUpdate, PartWeights, Payload, Update
from privfed.models.networks.network import Network
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.games.victims import Victims, VictimsBatch
from privfed.threats.guesses import GuessedLabels, GuessedRecords


def last_by_class(network: Network, changes: Tensor, facts: PublicFacts) -> Tensor | None:
    """Of `changes` [rows, size], the tensor with a row for each class that the model uses last."""
    tensors = reversed(network.in_order_of_use(changes, facts.input_shape))
    return next((tensor for tensor in tensors if tensor.shape[1:2] == (facts.classes,)), None)


class OnFirstUpdate(Attack):
    """An attack on the first update of each trial, which is summed over the victims if there are several."""

    reads: ClassVar[tuple[type[Payload], ...]] = (Descent,)
    view: Victims

    def start(self) -> None:
        self._first: dict[int, tuple[int, Tensor, list[Descent]]] = {}
        self.network = self.view.network

    def observe(self, heard: Heard) -> None:
        for trial, _, sent in heard.rows():
            round_number, _, updates = self._first.setdefault(trial, (heard.round, sent.start().clone(), []))
            if heard.round == round_number:
                updates.append(Update(sent.descent(), None, sent.step_size, sent.steps))

    def update(self) -> Update:
        """With one row for each trial."""
        if len(self._first) < self.view.federations:
            raise NotApplicableError("Not every victim sent an update.")
        _, bases, updates = zip(*(self._first[trial] for trial in sorted(self._first)), strict=True)
        delta, like = torch.stack([torch.cat([sent.delta for sent in own]).sum(0) for own in updates]), updates[0][0]
        return Update(delta, torch.cat(bases), like.step_size or 1.0, like.steps or 1)

    def output_layer(self, gradients: Tensor) -> Tensor:
        """The part of `gradients` [trials, size] that belongs to the last tensor with a row for each class."""
        if (tensor := last_by_class(self.network, gradients, self.view.facts)) is None:
            raise NotApplicableError("The model's output layer is not trained, so its update shows no label.")
        return tensor.flatten(2) if tensor.dim() > 2 else tensor

    def labels(self) -> Tensor:
        """Each victim's one label, [trials, 1]."""
        return torch.stack([inversion.recover_labels(own) for own in self.output_layer(-self.update().delta)])


class _OnOneLayer(OnFirstUpdate):
    """An attack that reads one layer's gradient, whatever lies beyond it, and so reads a part of a model too."""

    reads = (Descent, PartUpdate, PartWeights)

    def start(self) -> None:
        super().start()
        self._received: dict[int, Tensor] = {}

    def observe(self, heard: Heard) -> None:
        sent, trials = heard.payload, heard.federations.tolist()
        if isinstance(sent, PartWeights):  # the server's change from one round to the next is the update
            earlier = [self._received[trial] for trial in trials if trial in self._received]
            self._received.update(zip(trials, sent.weights.clone(), strict=True))
            if len(earlier) < len(trials):
                return
            sent = PartUpdate(sent.weights - torch.stack(earlier), torch.stack(earlier), sent.network)
        if isinstance(sent, PartUpdate):
            self.network, sent = sent.network, Update(sent.delta, sent.base)
        super().observe(replace(heard, payload=sent))


class Labels(_OnOneLayer):
    """A record's label, from the negative entry of the last bias gradient (Zhao et al., 2020)."""

    name, game, observers = "labels", VictimsBatch(), ("server", "participant")

    def finish(self) -> GuessedLabels:
        return GuessedLabels(self.labels())


class Analytic(_OnOneLayer):
    """A record, by least squares on the gradient of a linear first layer (Phong et al., 2018)."""

    name, game, observers = "analytic", VictimsBatch(), ("server", "participant")

    def finish(self) -> GuessedRecords:
        shape = self.view.facts.input_shape
        weight, bias, *_ = [*self.network.in_order_of_use(-self.update().delta, shape), torch.zeros(())]
        if weight.shape[2:] != (math.prod(shape),) or bias.shape != weight.shape[:2]:
            raise NotApplicableError("The model's first layer is not linear.")
        return GuessedRecords(inversion.invert_linear_layer(weight, bias).view(-1, 1, *shape))
