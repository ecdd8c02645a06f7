"""Records and classes that messages give away as they are."""

import numpy as np
import torch
from torch import Tensor

from privfed.engine.messages import (
    ByClass,
    ClassCounts,
    Descent,
    HeadUpdate,
    Labels,
    Logits,
    PartUpdate,
    Payload,
    Prompts,
    RecordSet,
)
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.games.eavesdropping import Eavesdropping
from privfed.threats.guesses import GuessedClasses, GuessedRecords
from privfed.threats.reconstruction.first_update import last_by_class

_SEARCHED, _SAMPLING_STEPS, _MOST_PUBLIC = 32, 25, 1000


class _OnFirstMessages(Attack):
    """An attack on each client's first message, or on its last logits, since untrained ones say nothing."""

    game = Eavesdropping()

    def start(self) -> None:
        self._kept: dict[int, Payload] = {}

    def observe(self, heard: Heard) -> None:
        for _, sender, sent in heard.rows():
            if sender not in self._kept or isinstance(sent, Logits):
                self._kept[sender] = sent.mapped(Tensor.clone) if isinstance(sent, Descent | PartUpdate) else sent


class NearestRecord(_OnFirstMessages):
    """Shared records, or ones that are generated from shared prompts, taken as they are for their client's own."""

    name, reads = "nearest-record", (RecordSet, Prompts)

    def finish(self) -> GuessedRecords:
        found, clients = [], list[int]()
        for client in sorted(self._kept):
            if len(clients) < _SEARCHED and len(x := self._as_records(self._kept[client])):
                found.append(x[:: -(-len(x) // _SEARCHED)].nan_to_num(0, 0, 0))
                clients += [client] * len(found[-1])
        if not found:
            raise NotApplicableError("The sets that were sent are empty.")
        return GuessedRecords(torch.cat(found), np.array(clients))

    def _as_records(self, sent: Payload) -> Tensor:
        if isinstance(sent, RecordSet):
            return sent.x[0]
        model, prompts = self.view.method.prompt_model(self.view.public), sent.values[0]
        if model is None or prompts.shape[1] < len(model.start):
            raise NotApplicableError("The method has no prompt_model that takes its prompts.")
        noise = torch.randn(len(prompts), model.latent_size, generator=torch.Generator().manual_seed(0))
        return model.sample(prompts[:, : len(model.start)], noise, _SAMPLING_STEPS)


class Classes(_OnFirstMessages):
    """Which classes each client holds, and in what shares, from any message that has a part for each class."""

    name, reads = "classes", (Descent, ClassCounts, Labels, Logits, ByClass, PartUpdate)

    def finish(self) -> GuessedClasses:
        clients = sorted(self._kept)
        return GuessedClasses(torch.stack([self._evidence(self._kept[own]) for own in clients]), np.array(clients))

    def _evidence(self, sent: Payload) -> Tensor:
        classes, values = self.view.facts.classes, sent.values[0]
        if isinstance(sent, Descent):
            return self._evidence_in_update(sent)
        if isinstance(sent, HeadUpdate):
            return _evidence_in_bias(values[:, -1], classes)
        if isinstance(sent, PartUpdate):
            last = last_by_class(sent.network, values[None], self.view.facts)
            return _evidence_in_bias(None if last is None else last[0], classes)
        if isinstance(sent, Labels):
            return torch.bincount(values.flatten().long().clamp(0, classes - 1), minlength=classes)
        if isinstance(sent, Logits):
            return values.float().softmax(1).mean(0)
        if isinstance(sent, ByClass):
            sizes = (
                sent.counts[0] if isinstance(sent, Prompts) and sent.counts is not None else values.float().norm(dim=1)
            )
            return torch.zeros(classes).index_add_(0, sent.classes(classes)[0], sizes.float())
        return values

    def _evidence_in_update(self, sent: Descent) -> Tensor:
        network, descent = self.view.network, sent.descent()[0]
        last = last_by_class(network, sent.without_decay(), self.view.facts)
        if last is None or last.dim() != 2:
            raise NotApplicableError("The model's output layer has no trained bias.")
        if len(bias := last[0]) > 2:
            # An absent class's bias only falls, and about as far as any other absent one's.
            return bias - bias.min()
        # With two classes neither need be absent. A step moves a bias by the class's share minus its mean prediction.
        steps, public = sent.steps or 1, self.view.public.x[:_MOST_PUBLIC]
        path = (sent.start()[0] + descent * step / steps for step in range(steps))
        predicted = torch.stack([network.predict(weights, public).softmax(1).mean(0) for weights in path]).mean(0)
        return predicted + bias / sent.path_length()


def _evidence_in_bias(change: Tensor | None, classes: int) -> Tensor:
    """Without the whole model, the change of a head's bias gives only the classes' order."""
    if change is None or change.shape != (classes,):
        raise NotApplicableError("The part that is sent does not end in a bias for each class.")
    return change - change.min()
