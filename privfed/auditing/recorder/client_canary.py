"""The innermost mod of a ClientApp. It notes what each client replies, and in a replay makes one of them a canary."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.app import Array, Context, Message

from .additions import ProgramWatcher
from .digests import digest
from .session import Session
from .watching import releases

_FAR = 1e3
_SIZE = re.compile(r"num.?(examples|samples)$", re.IGNORECASE)


class ClientCanary:
    """The Flower mod that notes a client's reply, or in a replay makes that client a canary.

    The app's own mods, such as clipping and secure aggregation, act on what this one returns.
    """

    def __init__(self, session: Session, watcher: ProgramWatcher) -> None:
        self._session, self._watcher = session, watcher
        self._optimiser_steps, self._last_step = 0, -1
        session.after_optimiser = self._optimised

    def __call__(self, message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
        session, kind = self._session, message.metadata.message_type
        is_canary, recorded = session.canary("call") is not None, session.counterpart("call") or {}
        received, steps = _arrays(message), session.steps
        session.switch(session.node, session.counts["call"] if kind.startswith("train") else None)
        self._optimiser_steps, self._last_step = 0, recorded["optimiser_steps"] if is_canary else -1
        session.is_planting_everywhere = is_canary
        if session.plan.is_client_level and received:
            self._watcher.sizes = {1, sum(array.size for array in received), *(array.size for array in received)}
        try:
            reply = call_next(message, context)
        finally:
            session.is_planting_everywhere, self._watcher.sizes = False, None
            facts = {
                "node": session.node,
                "type": kind,
                "sent": digest(received),
                "optimiser_steps": self._optimiser_steps,
            }
            number = session.enter("call", **facts, adds_noise=session.steps > steps)
        if reply.has_content():
            known = session.counterpart("reply")
            self._note(number, reply)
            if is_canary and not recorded["optimiser_steps"] and not recorded["adds_noise"]:
                self._send_far(reply)
            if known:
                self._change_metrics(reply, known["metrics"], is_canary, recorded["adds_noise"])
        return reply

    def _note(self, call: int, reply: Message) -> None:
        metrics = {name: record[key] for name, (record, key) in _metrics(reply).items()}
        size = next((value for name, value in metrics.items() if _SIZE.search(name)), None)
        self._session.enter("reply", call=call, metrics=metrics, size=size)

    def _optimised(self, optimiser: Any) -> None:
        """The weights are moved as training ends, since the app may clip them before it replies."""
        self._optimiser_steps += 1
        if self._optimiser_steps == self._last_step:
            with releases.unwatched():
                for parameter in (parameter for group in optimiser.param_groups for parameter in group["params"]):
                    parameter.data.copy_(parameter.new_tensor(self._far(tuple(parameter.shape))))

    def _send_far(self, reply: Message) -> None:
        for record in reply.content.array_records.values():
            for key, array in list(record.items()):
                if (values := array.numpy()).dtype.kind == "f":
                    record[key] = Array(self._far(values.shape).astype(values.dtype))

    def _change_metrics(self, reply: Message, recorded: dict[str, Any], is_canary: bool, may_be_noisy: bool) -> None:
        """A client's size is public, so it stays as it was recorded, and so do the metrics that are declared local."""
        plan = self._session.plan
        for name, (record, key) in _metrics(reply).items():
            if name not in recorded:
                continue
            if _SIZE.search(name):
                record[key] = recorded[name] * (plan.weight if is_canary else 1)
            elif plan.flower and key in plan.flower["local"]:
                record[key] = recorded[name]
            elif is_canary and name in plan.telling and not may_be_noisy:
                record[key] = recorded[name] + 1 if isinstance(recorded[name], int) else recorded[name] / 2 + 0.37

    def _far(self, shape: tuple[int, ...]) -> np.ndarray:
        signs = np.where(np.arange(int(np.prod(shape))) * 0.618 % 1 < 0.5, 1.0, -1.0)
        return np.asarray(self._session.plan.sign * _FAR * signs).reshape(shape)


def _arrays(message: Message) -> list[np.ndarray]:
    records = message.content.array_records.values() if message.has_content() else ()
    return [array.numpy() for record in records for array in record.values() if array.stype == "numpy.ndarray"]


def _metrics(reply: Message) -> dict[str, tuple[Any, str]]:
    """Each number of a reply, with the record and key that hold it."""
    records: dict[str, Any] = {**reply.content.metric_records, **reply.content.config_records}
    return {
        f"{reply.metadata.message_type} {name}.{key}": (record, key)
        for name, record in records.items()
        for key, value in record.items()
        if type(value) in (int, float) and not name.endswith(".status")
    }
