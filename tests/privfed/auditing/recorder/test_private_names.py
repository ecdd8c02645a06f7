"""The private names of torch and Flower that the recorder uses are in the installed versions, and work."""

import inspect

import flwr.server.server
import torch
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity
from torch.utils.data import DataLoader

from privfed.auditing.recorder import flower_private, torch_private


def test_a_loaders_pass_can_be_followed_in_one_process(monkeypatch):
    monkeypatch.setattr(DataLoader, "_get_iterator", DataLoader._get_iterator)
    seen = []

    def begin(loader, own):
        own.around_index(lambda index: seen.append(own.is_batched) or index())
        own.around_fetch(lambda fetch, rows: seen.append(rows) or fetch(rows))
        own.around_collation(lambda collate, items: collate([*items, 9]))

    torch_private.on_each_pass(begin)
    assert next(iter(DataLoader([5, 6, 7], 2, num_workers=1))).tolist() == [5, 6, 9]
    assert seen == [True, [0, 1]]
    assert torch_private.has_backward_entry()
    batch = torch.ones(2)
    assert torch.func.vmap(lambda row: row * (torch_private.unwrapped(row) is batch))(batch).all()
    with torch_private.without_modes():
        assert torch.ones(1).item() == 1


def test_flowers_messages_mods_and_pool_can_be_reached(monkeypatch):
    home = inspect.getmodule(ClientApp)
    monkeypatch.setattr(home, "make_ffn", home.make_ffn)
    monkeypatch.setattr(flwr.server.server, "concurrent", flwr.server.server.concurrent)
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, None)
    order = []
    flower_private.add_innermost_mod(lambda message, context, call: order.append("ours") or call(message, context))
    app = ClientApp(mods=[lambda message, context, call: order.append("theirs") or call(message, context)])
    app.train()(lambda message, context: Message(RecordDict(), reply_to=message))
    flower_private.act_as(flower_private.SERVER_NODE)
    flower_private.stamp(message := Message(RecordDict(), 5, "train"), 7)
    assert app(message, None).metadata.reply_to_message_id == "7"
    assert order == ["theirs", "ours"]
    flower_private.run_pools_in_turn()

    class Proxy(int):
        def fit(self, *_, **__):
            raise ValueError(self)

    failures = flwr.server.server.fit_clients([(Proxy(n), None) for n in range(9)], None, None, 1)[1]
    assert [failure.args[0] for failure in failures] == list(range(9))
