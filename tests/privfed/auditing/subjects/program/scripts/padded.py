"""An Opacus script on token sequences that reads the last position. The argument says how far batches are padded."""

import sys

import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader


def padded(records):
    length = 40 if sys.argv[1] == "fixed" else max(len(tokens) for tokens, _ in records)
    rows = [nn.functional.pad(tokens, (0, length - len(tokens))) for tokens, _ in records]
    return torch.stack(rows)[:, -1], torch.tensor([label for _, label in records])


data = [(torch.randint(1, 9, (3 + number % 4,)), number % 2) for number in range(200)]
model, engine = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 2)), PrivacyEngine(accountant="rdp")
parts = {"optimizer": torch.optim.SGD(model.parameters(), 0.1), "data_loader": DataLoader(data, 20, collate_fn=padded)}
model, optimiser, loader = engine.make_private(module=model, **parts, noise_multiplier=1, max_grad_norm=0.1)
for x, y in loader:
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimiser.step()
