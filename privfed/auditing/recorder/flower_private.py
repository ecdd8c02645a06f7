"""Every private name of Flower that the recorder needs. A missing one raises AttributeError or ImportError."""

import concurrent.futures
import importlib
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Any

from .hooks import around

SERVER_NODE, RUN = 1, 1


def add_innermost_mod(mod: Callable[..., Any]) -> None:
    """To every ClientApp that is made from now on."""
    home = sys.modules[importlib.import_module("flwr.clientapp").ClientApp.__module__]
    around(home, "make_ffn", lambda make, function, mods: make(function, [*mods, mod]))


def act_as(node: int) -> None:
    """Versions before 1.30 or so have no identity to set."""
    with suppress(ImportError):
        identity = importlib.import_module("flwr.supercore.task_identity").TaskIdentity
        identity.task_id, identity.run_id, identity.node_id = 1, RUN, node


def stamp(message: Any, number: int) -> None:
    """What the SuperLink fills in when a message is pushed."""
    vars(message.metadata).update(_run_id=RUN, _src_node_id=SERVER_NODE, _message_id=str(number))


def run_pools_in_turn() -> None:
    """The server of the `server_fn` form calls its clients from a pool of threads, and takes replies in any order."""

    def submit(function: Callable[..., Any], *arguments: Any) -> concurrent.futures.Future[Any]:
        future: Any = concurrent.futures.Future()
        submitted.append(future)
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def wait(fs: Any, timeout: float | None) -> tuple[list[Any], list[Any]]:
        done = [future for future in submitted if future in fs]
        submitted.clear()
        return done, []

    submitted: list[Any] = []
    futures = SimpleNamespace(ThreadPoolExecutor=lambda **_: nullcontext(SimpleNamespace(submit=submit)), wait=wait)
    server = importlib.import_module("flwr.server.server")
    for module in {sys.modules[server.fit_clients.__module__], server}:
        module.concurrent = SimpleNamespace(futures=futures)  # type: ignore[attr-defined]
