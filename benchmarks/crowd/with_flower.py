"""The job in Flower's simulation, timed from the end of its first round. Run by compare.py."""

import sys
import time

import torch
import work
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg
from flwr.simulation import run_simulation

PATH, client, server = sys.argv[1], ClientApp(), ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    data = vars(work).get("loaded") or vars(work).setdefault("loaded", work.load(PATH))
    model, number = work.network(), int(context.node_config["partition-id"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), work.RATE)
    for _ in range(work.LOCAL_STEPS):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(data["x"][number]), data["y"][number]).backward()
        optimiser.step()
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def serve(grid: Grid, _: Context) -> None:
    data, model, times = work.load(PATH), work.network(), []
    plain = FedAvg(work.COHORT / work.CLIENTS, fraction_evaluate=0, min_available_nodes=work.CLIENTS)
    private = DifferentialPrivacyServerSideFixedClipping(plain, float(data["noise_multiplier"]), work.CLIP, work.COHORT)
    result = private.start(
        grid, ArrayRecord(model.state_dict()), work.ROUNDS, evaluate_fn=lambda *_: times.append(time.perf_counter())
    )
    model.load_state_dict(result.arrays.to_torch_state_dict())
    work.answer((times[-1] - times[1]) * work.ROUNDS / (work.ROUNDS - 1), model, data)


if __name__ == "__main__":
    resources = {"client_resources": {"num_cpus": 1}, "init_args": {"num_cpus": 1, "include_dashboard": False}}
    run_simulation(server, client, work.CLIENTS, backend_config=resources)
