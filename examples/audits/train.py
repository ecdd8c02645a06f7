"""An ordinary Opacus script that trains on digits. With --shuffle its accountant's ε is no longer true."""

import argparse

import torch
from opacus import PrivacyEngine
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--shuffle", action="store_true", help="keep the shuffling loader")
arguments = parser.parse_args()

pixels, digits = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
model, engine = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), PrivacyEngine(accountant="rdp")
model, optimiser, loader = engine.make_private(
    module=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
    data_loader=DataLoader(TensorDataset(x[:1500], y[:1500]), batch_size=75, shuffle=True),
    noise_multiplier=1.1,
    max_grad_norm=1.0,
    poisson_sampling=not arguments.shuffle,
)
for _ in range(arguments.epochs):
    for features, labels in loader:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()
        optimiser.step()
with torch.no_grad():
    accuracy = (model(x[1500:]).argmax(1) == y[1500:]).float().mean()
print(f"test accuracy {accuracy:.3f} at epsilon {engine.get_epsilon(1e-5):.2f}")
torch.save(model.state_dict(), "model.pt")
