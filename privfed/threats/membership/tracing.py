"""Membership from class means and their derivatives, by fitting the candidates' own outputs to them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.sampling import UnitLists
from attacks.membership import tracing
from privfed.devices import on_current_device
from privfed.engine.channel import SERVER
from privfed.engine.messages import ByClass, Head
from privfed.methods.class_outputs import ClassDerivatives, ClassMeans, ClassOutputs
from privfed.models.networks.network import Network
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.class_outputs import class_outputs_of, in_class_order, initial_network, of_width
from privfed.threats.games.membership import Candidates, Membership

_FIRST_MEANS, _MOST_WARM_UP = 3, 20
_COMPARED_AFTER = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_BATCH = 256
_LEAST_PAIRED, _MOST_PAIRED, _PAIRS_TIMES_WEIGHTS = 32, 320, 2e9
_USES_OF_A_KERNEL = 200
_MESSAGES_AT_ONCE = 8


class _Message(NamedTuple):
    federation: int
    turn: int
    vectors: Tensor


class ClassTracing(Attack):
    """Which candidates went into a sender's first class vectors, while its weights are near the public initial ones.

    The attacker knows all the candidates and their clients, as whoever trains shadows does, and no one's membership.
    """

    name, game, reads, observers = "class-tracing", Membership(), (ByClass,), ("server", "participant")
    view: Candidates

    def start(self) -> None:
        self._outputs = class_outputs_of(self.view.method)
        self._named = cache(partial(initial_network, self.view, self._outputs))
        self._kept: dict[int, list[_Message]] = defaultdict(list)
        self._turns: Counter[tuple[int, int]] = Counter()

    def observe(self, heard: Heard) -> None:
        outputs, from_server, most = self._outputs, bool(heard.senders[0] == SERVER), _FIRST_MEANS
        if isinstance(heard.payload, Head):
            raise NotApplicableError("A row of a head mixes the records of all classes, so it is no class's mean.")
        if isinstance(outputs, ClassDerivatives):
            if from_server:
                raise NotApplicableError("The server's vectors add up gradients along many clients' unknown quizzes.")
            most = _MOST_WARM_UP if heard.round < outputs.warmup_rounds else 1
        keys = list(zip(heard.federations.tolist(), heard.senders.tolist(), strict=True))
        if all(self._turns[key] >= most for key in keys):
            return
        table = in_class_order(heard.payload, self.view.facts.classes, outputs, from_server)
        for (federation, sender), vectors in zip(keys, table, strict=True):
            if (turn := self._turns[federation, sender]) < most and vectors.any():
                self._kept[sender].append(_Message(federation, turn, vectors.clone()))
                self._turns[federation, sender] += 1

    def finish(self) -> np.ndarray:
        scores = self.view.table()
        for sender, messages in self._kept.items():
            if not len(rows := self.view.held_by(sender)):
                continue
            vectors = on_current_device(torch.stack([message.vectors for message in messages]))
            if isinstance(self._outputs, ClassMeans):
                turns = vectors.new_tensor([message.turn for message in messages])
                found = self._in_means(rows, vectors) / (turns[:, None] + 1)  # the weights drift away
            else:
                # A member is in few of the batches, so one clear sign counts for more than many faint ones.
                found = _in_derivatives(self._outputs, self._network(sender), *self._records(rows), vectors) ** 3
            for message, own in zip(messages, found.cpu().numpy(), strict=True):
                scores[message.federation, rows] += own
        return scores

    def _network(self, client: int) -> Network:
        network = self._named(self._outputs.architectures[client % len(self._outputs.architectures)])
        if network.has_batch_norm:
            raise NotApplicableError("It does not replay batch norms, so a failure would be no evidence of privacy.")
        return network

    def _records(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return on_current_device((self.view.x[rows], self.view.y[rows]))

    def _in_means(self, rows: np.ndarray, means: Tensor) -> Tensor:
        versions, y = self._stand_ins[:, rows], on_current_device(self.view.y[rows])
        means, scores = of_width(means, versions.shape[2]), means.new_zeros(len(means), len(rows))
        nearest = tracing.nearest_outputs(versions, y, means)
        for version in nearest.unique().tolist():
            scores[nearest == version] = tracing.trace_means(versions[version], y, means[nearest == version])
        return scores

    @cached_property
    def _stand_ins(self) -> Tensor:
        """The candidates' outputs, [versions, candidates, width], as a model trains on all those of their client.

        A client's own model is hidden, but in its first steps any half of its candidates leads it much the same way.
        """
        outputs, clients = self._outputs, np.unique(self.view.owners)
        assert isinstance(outputs, ClassMeans)
        places, parts = [], []
        for first in np.unique(clients % len(outputs.architectures)).tolist():
            alike = clients[clients % len(outputs.architectures) == first]
            network, held = self._network(first), UnitLists.of([self.view.held_by(own) for own in alike])
            for block in held.blocks(network.limits):
                x, y = self._records(block.units)
                mask = on_current_device(torch.from_numpy(block.mask))
                parts.append(torch.stack([own[mask] for own in _outputs_in_training(outputs, network, x, y, mask)]))
                places.append(block.units[block.mask])
        return torch.cat(parts, 1)[:, np.argsort(np.concatenate(places))]


def _outputs_in_training(outputs: ClassMeans, network: Network, x: Tensor, y: Tensor, mask: Tensor) -> Iterator[Tensor]:
    weights, size = network.initial_weights.repeat(len(x), 1), min(_BATCH, y.shape[1])
    for step in range(_COMPARED_AFTER[-1] + 1):
        if step in _COMPARED_AFTER:
            yield outputs.part(network.forward(weights, x))
        batch = (step * size + torch.arange(size, device=y.device)) % y.shape[1]
        shares = mask[:, batch].to(weights.dtype) / mask[:, batch].sum(1, keepdim=True).clamp(min=1)
        weights = weights - outputs.learning_rate * network.gradient_sum(weights, x[:, batch], y[:, batch], shares)


def _in_derivatives(outputs: ClassOutputs, network: Network, x: Tensor, y: Tensor, sums: Tensor) -> Tensor:
    """Each candidate's weight in the batch or in the quiz. The quiz's gradient is fitted among the first of them."""
    work = network.size * (1 if network.is_linear_chain else _USES_OF_A_KERNEL)
    paired = int(np.clip((_PAIRS_TIMES_WEIGHTS / work) ** 0.5, _LEAST_PAIRED, _MOST_PAIRED))
    first_x, first_y, weights = x[:paired], y[:paired], network.initial_weights
    lanes = min(network.limits.lanes, max(1, network.limits.units // len(first_y)))

    def along_gradients(own_x: Tensor, own_y: Tensor) -> Tensor:
        gradients = _gradients(network, weights, own_x[:, None], own_y[:, None], weights.new_ones(len(own_y), 1))
        return _along(outputs, network, gradients, first_x)

    products = torch.cat(list(map(along_gradients, first_x.split(lanes), first_y.split(lanes))))
    products, scores = products.transpose(0, 1).contiguous(), []
    for own in of_width(sums, products.shape[2]).split(_MESSAGES_AT_ONCE):
        quiz = tracing.trace_quiz(products, first_y, own)
        if len(y) <= paired:
            terms = (quiz @ products).transpose(0, 1)
        else:
            gradients = (_gradients(network, weights, first_x[None], first_y[None], one[None]) for one in quiz)
            terms = torch.cat([_along(outputs, network, gradient, x) for gradient in gradients])
        batch = tracing.trace_sums(terms, y, own)
        batch[:, :paired] = torch.maximum(batch[:, :paired], quiz)
        scores.append(batch)
    return torch.cat(scores)


def _gradients(network: Network, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
    return network.gradient_sum(weights.repeat(len(x), 1), x, y, factors).clone()


def _along(outputs: ClassOutputs, network: Network, directions: Tensor, x: Tensor) -> Tensor:
    """Each record's derivative along each direction, [directions, records, width]."""
    weights = network.initial_weights.repeat(len(directions), 1)
    parts = (own.expand(len(directions), *own.shape) for own in x.split(network.limits.units))
    return torch.cat([network.derivative_along(weights, directions, own, outputs.part) for own in parts], 1)
