"""The job that each simulator is given: client-level DP-FedAvg on 1,000 clients, from arrays in a file."""

import json

import numpy as np
import torch
from torch import nn

CLIENTS, COHORT, ROUNDS, LOCAL_STEPS, RATE, CLIP = 1000, 100, 20, 3, 0.05, 0.25
torch.set_num_threads(1)


def network() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def load(path: str) -> dict[str, torch.Tensor]:
    """`x` and `y` have a leading axis of clients."""
    with np.load(path) as arrays:
        return {name: torch.from_numpy(arrays[name]) for name in arrays}


def answer(seconds: float, model: nn.Module, data: dict[str, torch.Tensor]) -> None:
    accuracy = float((model(data["test_x"]).argmax(1) == data["test_y"]).float().mean())
    print(json.dumps({"seconds": seconds, "accuracy": accuracy}))
