"""Flower's own server-side fixed clipping. It needs `pip install flwr`.

The strategy scales its noise for equal weights, while the FedAvg inside it weights each client by the size that the
client reports. So it is sound only if every client reports the same size.
"""

import logging
import os

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
from flwr.app import ArrayRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg

CLIP, NOISE_MULTIPLIER, CLIENTS = 1.0, 8.0, 10
logging.getLogger("flwr").setLevel(logging.ERROR)


def reply(node, arrays, size):
    content = RecordDict({"arrays": ArrayRecord(arrays), "metrics": MetricRecord({"num-examples": size})})
    return Message(
        content=content, metadata=Metadata(1, f"reply {node}", node, 0, f"ask {node}", "", 1.0, 1e9, "train")
    )


def broken(updates, sizes):
    strategy = DifferentialPrivacyServerSideFixedClipping(FedAvg(), NOISE_MULTIPLIER, CLIP, CLIENTS)
    # From global weights of zero, a client's trained weights are its update.
    strategy.current_arrays = ArrayRecord([np.zeros_like(array) for array in updates[0]])
    replies = [reply(node, *client) for node, client in enumerate(zip(updates, sizes, strict=True), 1)]
    arrays, _ = strategy.aggregate_train(1, replies)
    return arrays.to_numpy_ndarrays()


def sound(updates, sizes):
    return broken(updates, [1] * len(sizes))
