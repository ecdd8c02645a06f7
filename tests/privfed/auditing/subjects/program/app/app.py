"""A Flower app in the message API, in NumPy. `privacy` says where its noise of 4 clip norms is added, in 4 rounds."""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp, strategy

server, client = ServerApp(), ClientApp()


@client.train()
def train(message, context):
    config, number = context.run_config, context.node_config["partition-id"]
    x = np.random.default_rng(number).normal(1, 1, (400 if config["fault"] == "large" and number == 2 else 50, 40))
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(10):
        if config["privacy"] == "record":
            gradients = weights - x[np.random.random(len(x)) < 0.2]
            total = (gradients / np.maximum(1, np.linalg.norm(gradients, axis=1))[:, None]).sum(0)
            weights = weights - 0.01 * (total + np.random.normal(0, 4, 40))
        else:
            weights = weights - 0.1 * (weights - x.mean(0))
    metrics = {"num-examples": len(x)}
    if config["fault"] == "loss":
        metrics["loss"] = float(np.mean((weights - x) ** 2) if config["privacy"] != "record" else np.sum(gradients**2))
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "metrics": MetricRecord(metrics)}), reply_to=message)


@server.main()
def main(grid, context):
    config = context.run_config
    chosen = strategy.FedAvg(fraction_train=config["train.fraction"], fraction_evaluate=0.0)
    sampled = int(len(grid.get_node_ids()) * config["train.fraction"])
    if config["privacy"] == "fixed":
        chosen = strategy.DifferentialPrivacyServerSideFixedClipping(chosen, 4.0, 0.5, sampled)
    result = chosen.start(grid, ArrayRecord([np.zeros(40)]), num_rounds=4)
    np.save("model.npy", result.arrays.to_numpy_ndarrays()[0])
