"""Addressing a cohort's messages, and filling in what their receivers know already."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from privfed.engine.channel import PEERS, SERVER, Channel, Messages
from privfed.engine.messages import Descent, Logits, ModelWeights, Payload, SyntheticSet
from privfed.engine.stack import Lanes
from privfed.engine.trained import Models


class Post:
    """The sender of a stack's messages. It remembers the last model, anchors and local steps, for the attacks."""

    def __init__(self, channel: Channel, initial_weights: Tensor) -> None:
        self.step_size, self.steps = 1.0, 1
        self._channel, self._initial_weights = channel, initial_weights
        self._models: Tensor | None = None
        self._told: np.ndarray | None = None
        self._anchors: Tensor | None = None

    def broadcast(self, lanes: Lanes, name: str, payload: Payload) -> Tensor:
        stack = lanes.stack
        if _checked(name, payload).values.shape[:1] != (stack.count,):
            raise ValueError(
                f"message {name!r} has shape {tuple(payload.values.shape)}. A broadcast needs a leading axis of the "
                f"{stack.count} federation(s) in the stack, which federation.for_server(value) adds"
            )
        copies = payload.mapped(lambda tensor: stack.take(tensor, lanes.federations))
        copies = self._completed(lanes, copies) if isinstance(copies, Logits) else copies
        self._send(lanes, name, np.full_like(lanes.clients, SERVER), lanes.clients, copies)
        if isinstance(payload, ModelWeights):
            self._models, self._told = payload.weights, None
            if payload.weights.shape[1:] == self._initial_weights.shape:
                stack.progress.note_broadcast(Models(payload.weights))
        if isinstance(payload, SyntheticSet):
            self._anchors = payload.x
        return copies.values

    def tell(self, lanes: Lanes, name: str, payload: Payload) -> None:
        self._send(lanes, name, np.full_like(lanes.clients, SERVER), lanes.clients, _checked(name, payload))
        if isinstance(payload, ModelWeights) and len(lanes.numbers):
            if self._told is None or self._models is None or self._models.shape[1:] != payload.weights.shape[1:]:
                self._told = np.zeros(lanes.stack.count * lanes.stack.clients, dtype=bool)
                self._models = payload.weights.new_zeros(len(self._told), *payload.weights.shape[1:])
            self._models[lanes.numbers], self._told[lanes.numbers] = payload.weights.detach(), True

    def upload(self, lanes: Lanes, name: str, payload: Payload, bytes_each: int | None = None) -> Payload:
        payload = self._completed(lanes, _checked(name, payload))
        self._send(lanes, name, lanes.clients, np.full_like(lanes.clients, SERVER), payload, None, bytes_each)
        return payload

    def share(self, lanes: Lanes, name: str, payload: Payload, links: np.ndarray | None) -> None:
        stack, payload = lanes.stack, self._completed(lanes, _checked(name, payload))
        present = np.zeros((stack.count, stack.clients), dtype=bool)
        present[lanes.federations, lanes.clients] = True
        audience = present[lanes.federations] & (True if links is None else links[lanes.clients])
        audience[np.arange(len(audience)), lanes.clients] = False
        self._send(lanes, name, lanes.clients, np.full_like(lanes.clients, PEERS), payload, audience)
        if isinstance(payload, SyntheticSet) and present.all():
            self._anchors = payload.x.detach().unflatten(0, present.shape).mean(1)

    def _completed(self, lanes: Lanes, payload: Payload) -> Payload:
        if isinstance(payload, Descent) and None in (payload.step_size, payload.steps):
            steps = {"step_size": payload.step_size or self.step_size, "steps": payload.steps or self.steps}
            payload = replace(payload, **steps)
        if isinstance(payload, Descent) and payload.base is None:
            payload = replace(payload, base=self._received(lanes))  # type: ignore[call-arg]
        anchors = self._anchors
        if isinstance(payload, Logits) and payload.on is None and anchors is not None:
            is_theirs = anchors.shape[1] == payload.logits.shape[1]
            payload = replace(payload, on=lanes.stack.take(anchors, lanes.federations) if is_theirs else None)
        return payload

    def _received(self, lanes: Lanes) -> Tensor:
        """The weights that each client last got from the server. All begin with the public initial ones."""
        stack, initial = lanes.stack, self._initial_weights.expand(len(lanes.numbers), -1)
        if self._models is None or self._models.shape[1:] != initial.shape[1:]:
            return initial
        if self._told is None:
            return stack.take(self._models.detach(), lanes.federations)
        return torch.where(stack.tensor(self._told[lanes.numbers, None]), self._models[lanes.numbers], initial)

    def _send(
        self,
        lanes: Lanes,
        name: str,
        senders: np.ndarray,
        receivers: np.ndarray,
        payload: Payload,
        audience: np.ndarray | None = None,
        bytes_each: int | None = None,
    ) -> None:
        messages = Messages(name, lanes.stack.round, lanes.federations, senders, receivers, payload, audience)
        self._channel.send(messages, bytes_each)


def _checked(name: str, payload: object) -> Payload:
    """Only tensors are counted and audited, so nothing else may travel."""
    if not isinstance(payload, Payload):
        raise TypeError(
            f"message {name!r} is a {type(payload).__name__}. Wrap it in the payload that says what it is, such as "
            "Update(tensor), or Opaque(tensor) if none does"
        )
    for field, value in vars(payload).items():
        if not isinstance(value, Tensor) and field not in payload.known and value is not None:
            raise TypeError(
                f"message {name!r}: its {field} is a {type(value).__name__}. Make it a tensor with one row for each "
                f"client, or if the receiver has it already, list it in {type(payload).__name__}.known"
            )
    return payload
