"""A Flower app in one process: its ServerApp talks to its ClientApp through a grid that calls it."""

import copy
import functools
import importlib
import traceback
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from flwr.app import ArrayRecord, Context, Error, Message, RecordDict
from flwr.serverapp import Grid

from . import flower_private
from .additions import ProgramWatcher
from .client_canary import ClientCanary
from .outputs import Outputs
from .places import described
from .randomness import Randomness
from .session import Session

_FIRST_NODE = 100


class LocalGrid(Grid):
    """A Flower grid that calls the ClientApp in this process.

    Each node keeps one Context, and has generators of its own, as it would in another process.
    """

    def __init__(self, session: Session, randomness: Randomness, outputs: Outputs, app: dict[str, Any]) -> None:
        self._session, self._randomness, self._outputs = session, randomness, outputs
        self._client = _loaded(app["components"]["clientapp"])
        self._replies: dict[str, Message] = {}
        self._contexts = {}
        for number in range(app["nodes"]):
            node, own = _FIRST_NODE + number, {"partition-id": number, "num-partitions": app["nodes"]}
            self._contexts[node] = Context(flower_private.RUN, node, own, RecordDict(), dict(app["config"]))

    def set_run(self, run: Any) -> None:
        """There is only one."""

    @property
    def run(self) -> Any:
        return SimpleNamespace(run_id=flower_private.RUN)

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = []
        for message in messages:
            flower_private.stamp(message, number := self._session.enter("message"))
            self._replies[str(number)] = self._deliver(message, number)
            pushed.append(str(number))
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in list(message_ids) if key in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _deliver(self, message: Message, number: int) -> Message:
        session, node = self._session, message.metadata.dst_node_id
        self._note("the server's", message)
        session.switch(node - _FIRST_NODE)
        flower_private.act_as(node)
        try:
            with self._randomness.apart(session.plan.seed + 1 + number):
                reply = self._client(copy.deepcopy(message), self._contexts[node])
        except Exception as error:
            session.once("client failed", type=message.metadata.message_type, error=described(error))
            reply = Message(Error(2, "".join(traceback.format_exception_only(error))), reply_to=message)
        session.switch(None)
        flower_private.act_as(flower_private.SERVER_NODE)
        if not session.plan.is_client_level:
            self._note("a client's", reply)
        return reply

    def _note(self, whose: str, message: Message) -> None:
        for name, record in message.content.items() if message.has_content() else ():
            values = {key: array.data for key, array in record.items()} if isinstance(record, ArrayRecord) else record
            title = f"{whose} {message.metadata.message_type} message"
            self._outputs.enter("message", title, {name: dict(values)})


def run_app(session: Session, watcher: ProgramWatcher, randomness: Randomness, outputs: Outputs) -> None:
    """Run the plan's Flower app, with the server and every client in this process."""
    app = session.plan.flower
    assert app is not None
    try:
        flower_private.add_innermost_mod(ClientCanary(session, watcher))
        flower_private.run_pools_in_turn()
        flower_private.act_as(flower_private.SERVER_NODE)
    except (AttributeError, ImportError) as error:
        session.cannot_follow(f"this version of Flower ({error})")
        session.finish("unfollowed")
    server = _loaded(app["components"]["serverapp"])
    context = Context(flower_private.RUN, flower_private.SERVER_NODE, {}, RecordDict(), dict(app["config"]))
    server(LocalGrid(session, randomness, outputs, app), context)


def _loaded(reference: str) -> Any:
    module, _, name = reference.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))
